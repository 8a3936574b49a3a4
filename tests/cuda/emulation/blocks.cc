// Runs a kernel's blocks one after another, with a fiber for each thread.

#include "blocks.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

namespace emulation {
namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr size_t kCopyBytes = 16;

struct Barrier {
  unsigned arrived = 0;
  unsigned passed = 0;  // How often.
};

struct Warp {
  Barrier barrier;
  Slots slots[2];  // A lane may reach its next meeting before the others have left this one.
};

struct Copy {
  const void* from;
  void* to;
};

// The compiler's own jumps switch fibers, since swapcontext makes a system call each time.
struct Fiber {
  void* place[5];
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  bool started = false;
  bool finished = false;
  const Barrier* awaited = nullptr;
  unsigned awaited_passes = 0;
  std::vector<std::vector<Copy>> groups;  // The last is open.
};

struct Block {
  std::deque<Fiber> fibers;
  Warp warps[32];
  Barrier barrier;
  uint8_t* shared = nullptr;
  const std::function<void()>* body = nullptr;
  void* scheduler[5];
};

Block& block() {
  static Block instance;
  return instance;
}

Fiber* current = nullptr;

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "emulated block %u: %s\n", blockIdx.x, why);
  std::abort();
}

[[gnu::noinline]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void switch_to(void** to, void** from) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

// A fiber serves the same thread of every block.
void serve() {
  while (true) {
    (*block().body)();
    current->finished = true;
    switch_to(block().scheduler, current->place);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  fiber.started = true;
  if (__builtin_setjmp(block().scheduler) == 0) setcontext(&context);
}

void wait_at(Barrier& barrier, unsigned threads) {
  current->awaited = &barrier;
  current->awaited_passes = barrier.passed;
  if (++barrier.arrived == threads) barrier = {0, barrier.passed + 1};
  switch_to(block().scheduler, current->place);
}

// Lets one warp run until none of its lanes can. Returns whether any did.
bool run_warp(unsigned warp, bool backwards) {
  Block& state = block();
  Fiber* lanes[32];
  for (unsigned lane = 0; lane < 32; ++lane) lanes[lane] = &state.fibers[32 * warp + lane];
  bool ever = false;
  for (bool ran = true; ran; ever |= ran) {
    ran = false;
    for (unsigned turn = 0; turn < 32; ++turn) {
      const unsigned lane = backwards ? 31 - turn : turn;
      current = lanes[lane];
      const Barrier* awaited = current->awaited;
      if (current->finished || (awaited != nullptr && awaited->passed == current->awaited_passes)) {
        continue;
      }
      threadIdx = 32 * warp + lane;
      current->started ? switch_to(current->place, state.scheduler) : start(*current);
      ran = true;
    }
  }
  return ever;
}

void run_block(bool backwards) {
  Block& state = block();
  const auto end = state.fibers.begin() + blockDim.x;
  std::for_each(state.fibers.begin(), end, [](Fiber& fiber) {
    fiber.finished = false;
    fiber.awaited = nullptr;
    fiber.groups.assign(1, {});
  });
  const unsigned warps = blockDim.x / 32;
  for (bool ran = true; ran;) {
    ran = false;
    for (unsigned w = 0; w < warps; ++w) ran |= run_warp(backwards ? warps - 1 - w : w, backwards);
  }
  if (!std::all_of(state.fibers.begin(), end, [](const Fiber& fiber) { return fiber.finished; })) {
    die("some threads wait at a barrier that the others never reach");
  }
}

}  // namespace

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& body) {
  static unsigned turn = 0;
  Block& state = block();
  const Guarded shared(shared_bytes);
  if (state.fibers.size() < threads.x) state.fibers.resize(threads.x);
  state.shared = shared.data();
  state.body = &body;
  gridDim = blocks;
  blockDim = threads;
  for (unsigned b = 0; b < blocks.x; ++b) {
    blockIdx = b;
    shared.spoil();
    run_block(std::popcount(++turn) % 2 == 0);  // This order has no period that a grid could share.
  }
}

uint8_t* shared_memory() { return block().shared; }

void wait_for_block() { wait_at(block().barrier, blockDim.x); }

const Slots& meet(const void* data, size_t bytes) {
  Warp& warp = block().warps[threadIdx.x / 32];
  Slots& slots = warp.slots[warp.barrier.passed % 2];
  std::memcpy(slots[threadIdx.x % 32], data, bytes);
  wait_at(warp.barrier, 32);
  return slots;
}

void start_copy(const void* from, void* to) {
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % kCopyBytes != 0) {
    die("an asynchronous copy is not aligned");
  }
  std::memset(to, kSpoiled, kCopyBytes);
  current->groups.back().push_back({from, to});
}

void end_copy_group() { current->groups.emplace_back(); }

void wait_for_copies(size_t pending) {
  for (auto& groups = current->groups; groups.size() > pending + 1; groups.erase(groups.begin())) {
    for (const Copy& copy : groups.front()) std::memcpy(copy.to, copy.from, kCopyBytes);
  }
}

}  // namespace emulation
