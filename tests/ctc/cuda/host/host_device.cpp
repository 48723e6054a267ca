// A fake for a GPU: a process with its own memory, driven over stdin and stdout by
// host_device.py. Each GPU thread is a fiber. Blocks run one after another, and each warp runs as
// far as it can before the next starts, which turns a missing barrier into a wrong result.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "shim.h"

Index threadIdx, blockIdx, blockDim;

namespace shim {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 17;

enum State { AT_SHUFFLE, AT_BARRIER, FINISHED };
struct Fiber {
  void* resume_at[5];
  State state;
  int line;
  unsigned shuffles;
  unsigned long long mail[2];  // alternating, as a lane may post again before the others have read
};

static Fiber fibers[MOST_THREADS];
static void* scheduler[5];
static void (*kernel)(const void*);
static const void* argument;
static bool reversed;

[[noreturn]] static void fail(const char* why) {
  fprintf(stderr, "%s (block %u, thread %u)\n", why, blockIdx.x, threadIdx.x);
  _Exit(1);
}

// swapcontext costs a system call, and makes AddressSanitizer forget the stack's red zones.
#define SWITCHES __attribute__((noipa)) static void
SWITCHES jump(void** to) { __builtin_longjmp(to, 1); }
SWITCHES swap(void** from, void** to) { if (!__builtin_setjmp(from)) jump(to); }
SWITCHES enter(ucontext_t* context) { if (!__builtin_setjmp(scheduler)) setcontext(context); }

// Hands over to the warp's next lane, or from its last lane to the scheduler, and on coming back
// returns *awaited. Every return after a switch is mispredicted, so there is only this one.
static unsigned long long pause(State state, int line, unsigned long long* awaited = nullptr) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state, self.line = line;
  if (__builtin_setjmp(self.resume_at)) return awaited ? *awaited : 0;
  if (threadIdx.x % WARP == (reversed ? 0 : WARP - 1)) jump(scheduler);
  threadIdx.x += reversed ? -1 : 1;
  jump(fibers[threadIdx.x].resume_at);
  __builtin_unreachable();
}

void wait_for_block(int line) { pause(AT_BARRIER, line); }

unsigned long long exchange(unsigned mask, unsigned long long value, unsigned source, int line) {
  if (mask != ~0u || source >= WARP) fail("only shuffles of a whole warp are modelled");
  const unsigned self = threadIdx.x, box = fibers[self].shuffles++ % 2;
  fibers[self].mail[box] = value;
  return pause(AT_SHUFFLE, line, &fibers[self - self % WARP + source].mail[box]);
}

static void live() {
  swap(fibers[threadIdx.x].resume_at, scheduler);
  for (;;) {
    fibers[threadIdx.x].shuffles = 0;
    kernel(argument);
    pause(FINISHED, 0);
  }
}

static void start_fibers() {
  for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
    ucontext_t context;
    getcontext(&context);
    // Stacks start at different offsets, or their tops would all compete for the same cache sets.
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES - threadIdx.x % 64 * 704;
    context.uc_link = nullptr;
    makecontext(&context, live, 0);
    enter(&context);
  }
}

static State common_state(unsigned first, unsigned count, unsigned stride) {
  for (unsigned i = first; i < first + count; i += stride)
    if (fibers[i].state != fibers[first].state || fibers[i].line != fibers[first].line)
      fail("threads diverged at a barrier or a shuffle");
  return fibers[first].state;
}

static void run_block() {
  do {
    for (unsigned done = 0; done < blockDim.x; done += WARP) {
      const unsigned first = reversed ? blockDim.x - WARP - done : done;
      do {
        threadIdx.x = reversed ? first + WARP - 1 : first;
        swap(scheduler, fibers[threadIdx.x].resume_at);
      } while (common_state(first, WARP, 1) == AT_SHUFFLE);
    }
  } while (common_state(0, blockDim.x, WARP) == AT_BARRIER);
}

// CuPy compiles with -ftz. A CPU has one switch for both float and double, where a GPU keeps
// subnormal doubles, so the caller leaves it off for float64 scores.
static void flush_subnormals(bool on) {
#ifdef __SSE__
  _mm_setcsr((_mm_getcsr() & ~0x8040) | (on ? 0x8040 : 0));
#endif
}

static void launch(uint64_t blocks, uint64_t threads) {
  if (!blocks || blocks > INT32_MAX || !threads || threads % WARP || threads > MOST_THREADS)
    fail("bad launch size");
  blockDim.x = threads;
  for (unsigned done = 0; done < blocks; done++) {
    blockIdx.x = reversed ? blocks - 1 - done : done;
    run_block();
  }
}

// New memory is all ones: NaN as a float, -1 as an index. Huge arrays are only reserved, so that a
// test can use offsets past 32 bits.
constexpr uint64_t HUGE_BYTES = 1ull << 32;

static void* allocate(uint64_t size) {
  if (size < HUGE_BYTES) return memset(malloc(size), 0xff, size);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void release(void* memory, uint64_t size) {
  if (size < HUGE_BYTES) free(memory);
  else munmap(memory, size);
}

static void receive(void* to, uint64_t size) {
  if (fread(to, 1, size, stdin) != size) _Exit(0);  // the tests have ended
}

static void reply(const void* from, uint64_t size) {
  fwrite(from, 1, size, stdout);
  fflush(stdout);
}

enum Verb : uint64_t { ALLOCATE, RELEASE, WRITE, READ, LOAD, LAUNCH };
struct Request { Verb verb; void* address; uint64_t size, blocks, threads, reversed, flush; };

static void serve(const Request& request) {
  alignas(16) static char payload[4096];
  void* result = nullptr;
  switch (request.verb) {
    case ALLOCATE: result = allocate(request.size); break;
    case RELEASE: return release(request.address, request.size);
    case WRITE: return receive(request.address, request.size);
    case READ: return reply(request.address, request.size);
    case LOAD:
      receive(payload, request.size);
      if (void* library = dlopen(payload, RTLD_NOW)) result = dlsym(library, "run_kernel");
      if (!result) fail(dlerror());
      break;
    case LAUNCH:
      receive(payload, request.size);
      kernel = reinterpret_cast<void (*)(const void*)>(request.address);
      argument = payload, reversed = request.reversed;
      flush_subnormals(request.flush);
      launch(request.blocks, request.threads);
  }
  reply(&result, sizeof result);
}

}  // namespace shim

int main() {
  shim::start_fibers();
  for (shim::Request request;;) {
    shim::receive(&request, sizeof request);
    shim::serve(request);
  }
}
