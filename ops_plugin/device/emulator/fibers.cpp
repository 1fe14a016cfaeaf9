// Runs a CUDA grid on one CPU thread. Each thread of a block is a fiber, which yields at barriers and
// shuffles. A warp runs as far as it can before the next starts, so a missing barrier shows.
#include "fibers.h"

#include <cstring>
#if !defined(__x86_64__) || defined(PORTABLE_FIBERS)
#include <ucontext.h>
#endif

namespace emulated {

Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024;
// The odd 64 bytes keep the stacks from sharing cache sets.
constexpr int STACK_BYTES = 64 * 1024 + 64;

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)
// swapcontext makes a system call for the signal mask, which is most of its cost.
using Context = void*;

__attribute__((naked, noinline, noipa)) void switch_context(Context*, Context*) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");
}

void make_context(Context* context, char* stack, void (*start)()) {
  void** top = reinterpret_cast<void**>(stack + STACK_BYTES);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(start);
  *context = top - 8;
}
#else
using Context = ucontext_t;

void switch_context(Context* from, Context* to) { swapcontext(from, to); }

void make_context(Context* context, char* stack, void (*start)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = STACK_BYTES;
  makecontext(context, start, 0);
}
#endif

enum class State { READY, AT_BARRIER, AT_EXCHANGE, DONE };

struct Fiber {
  Context context;
  Dim3 index;
  State state;
  Exchange kind;
  unsigned lanes;
  int source;
  unsigned long long sent, received;
};

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Fiber fibers[MAX_THREADS], *running;
Context scheduler;
void (*kernel)(const void*);
const void* kernel_arguments;
const char* failure;
bool reversed;

int in_order(int i, int n) { return reversed ? n - 1 - i : i; }

void yield(State state) {
  running->state = state;
  switch_context(&running->context, &scheduler);
}

void run_thread() {
  kernel(kernel_arguments);
  yield(State::DONE);
}

void fail(const char* message) {
  failure = message;
  yield(State::DONE);
}

// Completes each exchange whose lanes have all arrived. Returns whether there was one.
bool complete_exchanges(Fiber* warp, int size) {
  bool progress = false;
  for (int lane = 0; lane < size; lane++) {
    if (warp[lane].state != State::AT_EXCHANGE) continue;
    unsigned lanes = warp[lane].lanes, present = 0, votes = 0;
    bool complete = lanes >> lane & 1;
    for (int other = 0; other < size && complete; other++) {
      if (!(lanes >> other & 1) || warp[other].state == State::DONE) continue;
      complete = warp[other].state == State::AT_EXCHANGE && warp[other].lanes == lanes;
      present |= 1u << other;
      votes |= unsigned(warp[other].sent != 0) << other;
    }
    if (!complete) continue;
    for (unsigned rest = present; rest; rest &= rest - 1) {
      Fiber& fiber = warp[__builtin_ctz(rest)];
      unsigned long long shuffled = present >> fiber.source & 1 ? warp[fiber.source].sent : ~0ull;
      fiber.received = fiber.kind == Exchange::BALLOT ? votes : shuffled;
      fiber.state = State::READY;
    }
    progress = true;
  }
  return progress;
}

void run_warp(Fiber* warp, int size) {
  do {
    for (int i = 0; i < size && !failure; i++) {
      running = &warp[in_order(i, size)];
      if (running->state != State::READY) continue;
      threadIdx = running->index;
      switch_context(&scheduler, &running->context);
    }
  } while (!failure && complete_exchanges(warp, size));
}

void run_block(int threads) {
  for (int t = 0; t < threads; t++) {
    make_context(&fibers[t].context, stacks[t], run_thread);
    fibers[t].state = State::READY;
  }
  int warps = (threads + WARP - 1) / WARP;
  for (bool waiting = true; waiting && !failure;) {
    for (int w = 0; w < warps; w++) {
      int first = in_order(w, warps) * WARP;
      run_warp(fibers + first, threads - first < WARP ? threads - first : WARP);
    }
    waiting = false;
    for (int t = 0; t < threads && !failure; t++) {
      if (fibers[t].state == State::AT_EXCHANGE) failure = "a shuffle waits for lanes that never reach it";
      if (fibers[t].state == State::AT_BARRIER) fibers[t].state = State::READY, waiting = true;
    }
  }
}

}  // namespace

void block_barrier() { yield(State::AT_BARRIER); }

unsigned long long warp_exchange(Exchange kind, unsigned lanes, unsigned long long word, int source) {
  running->kind = kind;
  running->lanes = lanes;
  running->sent = word;
  running->source = source & (WARP - 1);
  yield(State::AT_EXCHANGE);
  return running->received;
}

// -fsanitize=alignment,bounds calls these. Ending the launch here lets Python raise an exception.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("misaligned access"); }
extern "C" void __ubsan_handle_out_of_bounds(void*, void*) { fail("index outside a local or shared array"); }

// Returns null, or what went wrong. `shape` is the grid's x and y, then the block's.
extern "C" const char* run_grid(void (*entry)(const void*), const void* arguments, const unsigned* shape,
                                bool backwards, char* shared_begin, char* shared_end) {
  kernel = entry, kernel_arguments = arguments, reversed = backwards, failure = nullptr;
  gridDim = {shape[0], shape[1], 1}, blockDim = {shape[2], shape[3], 1};
  int threads = blockDim.x * blockDim.y;
  for (int t = 0; t < threads; t++) fibers[t].index = {t % blockDim.x, t / blockDim.x, 0};
  for (unsigned y = 0; y < gridDim.y; y++) {
    for (unsigned x = 0; x < gridDim.x && !failure; x++) {
      blockIdx = {unsigned(in_order(x, gridDim.x)), unsigned(in_order(y, gridDim.y)), 0};
      memset(shared_begin, 0xff, shared_end - shared_begin);
      run_block(threads);
    }
  }
  return failure;
}

}  // namespace emulated
