"""What each release offered and saved. `make pin-release COMMIT=...` adds a folder for one more."""
