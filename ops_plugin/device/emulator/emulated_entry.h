// Follows a kernel's source, inside namespace emulated, and exposes the instantiation KERNEL to Python.
#pragma once

inline const char* type_name(const void*) { return "void"; }
#define NAME_TYPE(T) \
  inline const char* type_name(const T*) { return #T; }
NAME_TYPE(i8)
NAME_TYPE(i16)
NAME_TYPE(i32)
NAME_TYPE(i64)
NAME_TYPE(u8)
NAME_TYPE(u16)
NAME_TYPE(u32)
NAME_TYPE(u64)
NAME_TYPE(half)
NAME_TYPE(bfloat16)
NAME_TYPE(float)
NAME_TYPE(double)

struct Parameter {
  const char* type;
  bool is_pointer;
};
template <class T>
Parameter describe(T** /* a pointer parameter */) {
  return {type_name(static_cast<T*>(nullptr)), true};
}
template <class T>
Parameter describe(T* scalar) {
  return {type_name(scalar), false};
}

template <class... Parameters>
int describe_all(void (*)(Parameters...), Parameter* out) {
  ((*out++ = describe(static_cast<Parameters*>(nullptr))), ...);
  return sizeof...(Parameters);
}

// Every argument arrives as one 64-bit word. Braces evaluate them from left to right.
template <class... Parameters>
void call(void (*kernel)(Parameters...), const u64* words) {
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
  };
  InOrder{kernel, reinterpret_bits<Parameters>(*words++)...};
}

// The linker's bounds of the zero-initialized statics, which are exactly the shared variables.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

constexpr auto instantiation = &KERNEL;

#pragma GCC visibility push(default)
extern "C" void entry(const u64* words) { call(instantiation, words); }
extern "C" int signature(Parameter* out) { return describe_all(instantiation, out); }
extern "C" void shared_memory(char** bounds) { bounds[0] = __bss_start, bounds[1] = _end; }
#pragma GCC visibility pop
