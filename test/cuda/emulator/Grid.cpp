#include "Grid.h"

#include "Fiber.h"
#include "Matrices.h"
#include "Sectors.h"

#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>

namespace gradc::emulator {
namespace {

constexpr size_t copyBytes = 16;

enum class State : uint8_t { Running, AtShuffle, AtMatrix, AtBarrier, Done };

struct Thread {
  State state;
  int32_t site;   // where it waits
  int32_t source; // the lane that a shuffle reads
  int32_t given, received;
  /// Started, and not yet awaited: the address in shared memory, and what will arrive there.
  std::vector<std::pair<uint64_t, std::array<std::byte, copyBytes>>> copies;
};

struct SharedMemory {
  explicit SharedMemory(const SharedVariable &variable)
      : variable(variable), pages(variable.bytes + slack, true),
        data(pages.data() + variable.address % slack), shadow(variable.bytes / 4 + 1) {}

  static constexpr size_t slack = 1024; // so that the host's copy has the same alignment
  SharedVariable variable;
  Pages pages;
  std::byte *data;
  std::vector<Word> shadow;
};

/// The numbers below `count`, in the order of GRADC_EMULATOR_ORDER.
std::vector<uint32_t> orderOf(uint32_t count) {
  static std::minstd_rand random;
  const std::string order = setting("ORDER", "shuffled");
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == "backward")
    std::ranges::reverse(numbers);
  else if (order == "shuffled")
    std::ranges::shuffle(numbers, random);
  else if (order != "forward")
    violate(CUDA_ERROR_INVALID_VALUE, "the order is forward, backward or shuffled, not ", order);
  return numbers;
}

Fiber &fiberOf(uint32_t thread) {
  static auto &fibers = *new std::vector<std::unique_ptr<Fiber>>;
  while (fibers.size() <= thread)
    fibers.push_back(std::make_unique<Fiber>(fibers.size()));
  return *fibers[thread];
}

class Grid;
Grid *running;

class Grid {
public:
  Grid(const Launch &launch, Memory &memory)
      : launch(launch), kernel(*launch.kernel), memory(memory), threads(launch.threads),
        recent(kernel.siteCount), matrices((launch.threads + warpSize - 1) / warpSize) {
    for (const SharedVariable &variable : std::span(kernel.shared, kernel.sharedCount))
      shared.emplace_back(SharedVariable{
          variable.address, variable.bytes != 0 ? variable.bytes : launch.dynamicSharedBytes});
    if (setting("SECTORS", 0) != 0)
      sectors.emplace(launch.threads, kernel.siteCount);
    const std::vector<uint32_t> lanes = orderOf(warpSize);
    for (const uint32_t warp : orderOf((launch.threads + warpSize - 1) / warpSize)) {
      warps.emplace_back();
      for (const uint32_t lane : lanes)
        if (warp * warpSize + lane < launch.threads)
          warps.back().push_back(warp * warpSize + lane);
    }
  }

  void run() {
    KernelCounts &counts = report().kernels[kernel.name];
    ++counts.launches;
    counts.threads = std::max(counts.threads, int64_t{launch.blocks} * launch.threads);
    memory.clock.startLaunch();
    try {
      for (const uint32_t number : orderOf(launch.blocks)) {
        block = number;
        runBlock();
        if (sectors)
          sectors->endBlock(counts);
      }
    } catch (const Failure &failure) {
      violate(failure.code, "kernel ", kernel.name, ", block ", block, " of ", launch.blocks,
              ", thread ", thread, " of ", launch.threads, ": ", failure.violation);
    }
  }

  int32_t read(Register which) const {
    return std::array{thread, block, launch.threads, launch.blocks}[static_cast<size_t>(which)];
  }

  void *access(int32_t site, uint64_t address, uint64_t bytes, uint64_t alignment, Space space,
               bool writes) {
    if (bytes == 0)
      return nullptr;
    if ((address & (alignment - 1)) != 0)
      violate(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: an access that claims an alignment of ",
              alignment, " is off by ", address % alignment);
    if (space == Space::Shared || (space == Space::Generic && sharedIndex(address) < shared.size()))
      return accessShared(address, bytes, writes);
    const Allocation *&allocation = recent[site];
    if (allocation == nullptr || !allocation->holds(address, bytes))
      allocation = &memory.require(address, bytes, CUDA_ERROR_ILLEGAL_ADDRESS);
    memory.clock.touch(allocation->shadow(), address - allocation->address, bytes, thread, writes);
    if (sectors)
      sectors->add(thread, site, address, bytes, alignment);
    return allocation->at(address);
  }

  /// As the PTX manual defines shfl.sync.
  int32_t shuffle(int32_t site, Shuffle mode, uint32_t members, int32_t value, int32_t operand,
                  int32_t clamp) {
    if (members != ~0U)
      violate(CUDA_ERROR_NOT_SUPPORTED, "only shuffles of whole warps are emulated");
    const int32_t lane = thread % warpSize;
    const int32_t distance = operand & 31;
    const int32_t segment = clamp >> 8 & 31;
    const int32_t limit = (lane & segment) | (clamp & 31 & ~segment);
    const int32_t source = std::array{lane ^ distance, (lane & segment) | (distance & ~segment),
                                      lane - distance, lane + distance}[static_cast<size_t>(mode)];
    Thread &self = threads[thread];
    self.source = (mode == Shuffle::Up ? source >= limit : source <= limit) ? source : lane;
    self.given = value;
    wait(State::AtShuffle, site);
    return self.received;
  }

  void matrix(int32_t site, MatrixOp op, uint32_t *words) {
    WarpWords &all = matrices[thread / warpSize];
    std::copy_n(words, operandCount(op), all[thread % warpSize].begin());
    matrixOp = op;
    wait(State::AtMatrix, site);
    std::copy_n(all[thread % warpSize].begin(), 4, words);
  }

  /// The copy may arrive at any time until it is awaited, so it writes both now and then.
  void startCopy(int32_t site, uint64_t to, uint64_t from) {
    auto &[address, bytes] = threads[thread].copies.emplace_back();
    address = to;
    std::memcpy(bytes.data(), access(site, from, copyBytes, copyBytes, Space::Global, false),
                copyBytes);
    std::memset(access(site, to, copyBytes, copyBytes, Space::Shared, true), poison, copyBytes);
  }

  void awaitCopies() {
    for (const auto &[address, bytes] : std::exchange(threads[thread].copies, {}))
      std::memcpy(accessShared(address, copyBytes, true), bytes.data(), copyBytes);
  }

  void wait(State state, int32_t site) {
    threads[thread].state = state;
    threads[thread].site = site;
    fiberOf(thread).suspend();
  }

private:
  void *accessShared(uint64_t address, uint64_t bytes, bool writes) {
    if (sharedIndex(address) >= shared.size())
      violate(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: not an address in shared memory");
    SharedMemory &target = shared[sharedIndex(address)];
    const uint64_t offset = address - target.variable.address;
    if (offset > target.variable.bytes || bytes > target.variable.bytes - offset)
      violate(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: ", bytes, " bytes at offset ",
              static_cast<int64_t>(offset), " of a shared variable of ", target.variable.bytes);
    // Each block has its own, so earlier ones are forgotten.
    memory.clock.touch(target.shadow.data(), offset, bytes, thread, writes);
    return target.data + offset;
  }

  void runBlock() {
    memory.clock.startBlock();
    for (SharedMemory &variable : shared) {
      std::memset(variable.data, poison, variable.variable.bytes);
      std::ranges::fill(variable.shadow, Word{});
    }
    if (kernel.waits != 0)
      return runFibers();
    for (const std::vector<uint32_t> &warp : warps)
      for (const uint32_t number : warp) {
        thread = number;
        kernel.run(launch.parameters.data());
      }
  }

  static void fiberBody() {
    try {
      running->kernel.run(running->launch.parameters.data());
    } catch (const Failure &failure) {
      running->fault = failure;
    }
    running->wait(State::Done, -1);
  }

  /// Each warp gets as far ahead of the others as the barriers let it.
  void runFibers() {
    for (uint32_t number = 0; number < launch.threads; ++number)
      fiberOf(number).start(fiberBody);
    do {
      for (Thread &each : threads)
        each.state = State::Running;
      for (const std::vector<uint32_t> &warp : warps)
        do
          advance(warp);
        while (exchange(warp) || finishMatrix(warp));
      for (thread = 0; thread < launch.threads; ++thread)
        if (threads[thread].site != threads[0].site)
          violate(CUDA_ERROR_LAUNCH_FAILED, "a divergent barrier: thread 0 went another way");
      memory.clock.passBarrier();
    } while (threads[0].state != State::Done);
  }

  void advance(const std::vector<uint32_t> &warp) {
    for (const uint32_t number : warp) {
      if (threads[number].state != State::Running)
        continue;
      thread = number;
      fiberOf(number).resume();
      if (fault)
        throw Failure(*fault);
    }
  }

  /// Completes the shuffle that a warp waits at, if there is one.
  bool exchange(const std::vector<uint32_t> &warp) {
    const auto first = std::ranges::find(warp, State::AtShuffle,
                                         [&](uint32_t number) { return threads[number].state; });
    if (first == warp.end())
      return false;
    const int32_t site = threads[*first].site;
    for (const uint32_t number : warp) {
      Thread &self = threads[thread = number];
      if (self.state == State::Done)
        continue;
      if (self.site != site)
        violate(CUDA_ERROR_LAUNCH_FAILED, "a divergent shuffle: thread ", *first,
                " waits at one that this thread did not reach");
      const uint32_t source = number - number % warpSize + self.source;
      if (source >= launch.threads || threads[source].state == State::Done)
        violate(CUDA_ERROR_LAUNCH_FAILED, "a shuffle reads lane ", self.source,
                ", which is not running");
      self.received = threads[source].given;
      self.state = State::Running;
    }
    return true;
  }

  /// Completes the matrix instruction that a warp waits at, if there is one.
  bool finishMatrix(const std::vector<uint32_t> &warp) {
    const auto waits = [&](uint32_t number) { return threads[number].state == State::AtMatrix; };
    if (std::ranges::none_of(warp, waits))
      return false;
    const int32_t site = threads[warp.front()].site;
    for (const uint32_t number : warp) {
      if (thread = number;
          warp.size() != warpSize || !waits(number) || threads[number].site != site)
        violate(CUDA_ERROR_LAUNCH_FAILED, "a matrix instruction needs all lanes of its warp");
      threads[number].state = State::Running;
    }
    apply(matrixOp, matrices[thread / warpSize]);
    return true;
  }

  const Launch &launch;
  const Kernel &kernel;
  Memory &memory;
  std::vector<Thread> threads;
  std::vector<std::vector<uint32_t>> warps; // their threads, all in the order that they run
  std::vector<const Allocation *> recent;   // for each site
  std::vector<WarpWords> matrices;          // for each warp
  MatrixOp matrixOp{};                      // of the warp that is running
  std::deque<SharedMemory> shared;
  std::optional<SectorCounter> sectors;
  std::optional<Failure> fault;
  uint32_t block = 0, thread = 0;
};

} // namespace

const Hooks hooks{
    [](Register which) { return running->read(which); },
    [](int32_t site, uint64_t address, uint64_t bytes, uint64_t alignment, Space space,
       int32_t writes) {
      return running->access(site, address, bytes, alignment, space, writes != 0);
    },
    [](int32_t site, Shuffle mode, uint32_t members, int32_t value, int32_t lane, int32_t clamp) {
      return running->shuffle(site, mode, members, value, lane, clamp);
    },
    [](int32_t site, int32_t number) {
      if (number != 0)
        violate(CUDA_ERROR_NOT_SUPPORTED, "only barrier 0 is emulated");
      running->wait(State::AtBarrier, site);
    },
    [](int32_t holds) {
      if (holds == 0)
        violate(CUDA_ERROR_LAUNCH_FAILED, "an assumption or a parameter's alignment does not hold");
    },
    [](int32_t site, MatrixOp op, uint32_t *words) { running->matrix(site, op, words); },
    [](int32_t site, uint64_t to, uint64_t from) { running->startCopy(site, to, from); },
    [] { running->awaitCopies(); }};

void run(const Launch &launch, Memory &memory) {
  Grid grid(launch, memory);
  running = &grid;
  grid.run();
}

} // namespace gradc::emulator
