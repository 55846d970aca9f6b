// Runs a program's partitions on one stream.
#include "runtime/cuda/Control.h"
#include "runtime/cuda/Convolutions.h"
#include "runtime/cuda/Graphs.h"
#include "runtime/cuda/Kernels.h"
#include "runtime/cuda/Products.h"
#include "runtime/cuda/Uploads.h"
#include "runtime/program/HostCalls.h"
#include "runtime/trainer/Memory.h"

#include <algorithm>
#include <utility>

namespace gradc::rt::cuda {
namespace {

/// With zeros for the fields that an older object lacks.
gradc_abi_device_code deviceCodeOf(const Program &program) {
  gradc_abi_device_code code{};
  std::memcpy(&code, program.deviceCode(),
              std::min<size_t>(program.deviceCode()->size, sizeof(code)));
  return code;
}

/// One block holds the libraries' workspace, the program's constants, and the Control.
size_t controlOffsetOf(const gradc_abi_device_code &code) {
  return Device::libraryBytes + ((code.constant_bytes + 7) / 8 * 8);
}

class CudaDevice final : public Device {
public:
  CudaDevice(const Program &program, const gradc_options &options)
      : program(program), code(deviceCodeOf(program)),
        context(std::make_shared<Context>(options.device, code.compute_capability)),
        running(std::in_place, *context), stream(context->createStream()),
        own({}, controlOffsetOf(code) + Control::bytesFor(program), this),
        workspace(static_cast<std::byte *>(twinOf(own.data())), libraryBytes),
        control(*context, stream.get(), program, workspace.data() + controlOffsetOf(code)),
        kernels(*context, program, code),
        products(*context, stream.get(), workspace, options.allow_tf32 != 0),
        uploads(*context, stream.get()), graphs(*context, stream.get()) {
    if (code.convolves != 0)
      convolutions.emplace(*context, stream.get(), workspace, options.allow_tf32 != 0);
    transfer(workspace.data() + libraryBytes, code.constants, code.constant_bytes, true);
    context->markBusy(stream.get());
    running.reset();
  }

  CudaDevice(const CudaDevice &) = delete;
  CudaDevice &operator=(const CudaDevice &) = delete;
  /// The libraries' plans are released without a wait of their own.
  ~CudaDevice() override { context->drain(); }

  std::shared_ptr<void> addTwin(std::byte *host, size_t bytes) override {
    return context->addTwin(host, bytes);
  }

  void upload(const void *host, size_t bytes) override {
    if (bytes != 0)
      transfer(twinOf(host), host, bytes, true);
  }
  void download(void *host, size_t bytes) override {
    if (bytes != 0)
      transfer(host, twinOf(host), bytes, true);
  }

  void copy(void *to, const void *from, size_t bytes) override {
    if (bytes == 0)
      return;
    void *ownTo = context->twinOf(to, bytes);
    const void *ownFrom = context->twinOf(from, bytes);
    // The caller's memory is the caller's again when this returns.
    transfer(ownTo != nullptr ? ownTo : to, ownFrom != nullptr ? ownFrom : from, bytes,
             ownTo == nullptr || ownFrom == nullptr);
  }

  void stage(void *to, void *landing, const void *from, size_t bytes, size_t capacity) override {
    if (bytes == 0 || context->twinOf(from, bytes) != nullptr) {
      copy(to, from, bytes);
      return;
    }
    const Context::Current current(*context);
    uploads.start(twinOf(to), twinOf(landing), from, bytes, capacity);
    context->markBusy(stream.get());
  }

  void zero(void *host, size_t bytes) override {
    const Context::Current current(*context);
    if (bytes != 0)
      GRADC_CUDA(cuMemsetD8Async, addressOf(twinOf(host)), 0, bytes, stream.get());
    context->markBusy(stream.get());
  }

  void awaitApplication() override {
    const Context::Current current(*context);
    GRADC_CUDA(cuStreamSynchronize, nullptr);
  }

  int64_t run(gradc_abi_partition partition, const gradc_abi_frame &frame, bool waits) override {
    hostFrame = &frame;
    gradc_abi_frame translated = translate(frame, partition);
    running.emplace(*context);
    const std::unique_ptr<CudaDevice, void (*)(CudaDevice *)> leave(
        this, [](CudaDevice *self) { self->running.reset(); });

    int64_t status = 0;
    const auto enqueue = [&] {
      failure = nullptr;
      status = partition(&translated);
      return status == 0 && failure == nullptr && !halted;
    };
    failure = nullptr;
    reported = halted = false;
    attempt([&] {
      control.send(frame, translated);
      if (waits || frame.trace != nullptr)
        enqueue();
      else
        graphs.run(key, {std::cref(enqueue), [this](Pause kind) { return pause(kind); }});
    });
    halted = false;
    attempt([&] {
      if (!reported)
        control.request();
      context->markBusy(stream.get());
      if (const int64_t failed = control.await(); failed != 0)
        status = failed;
    });
    if (failure != nullptr) {
      // What was queued before it must not overlap the next call's transfers.
      driver().cuStreamSynchronize(stream.get());
      std::rethrow_exception(failure);
    }
    uploads.markArrived();
    control.deliver(frame);
    return status;
  }

private:
  void *twinOf(const void *host) const {
    void *twin = context->twinOf(host);
    if (twin == nullptr)
      fail(GRADC_INTERNAL_ERROR, "a tensor has no memory on the device");
    return twin;
  }

  void transfer(void *to, const void *from, size_t bytes, bool wait) const {
    if (bytes == 0)
      return;
    const Context::Current current(*context);
    GRADC_CUDA(cuMemcpyAsync, addressOf(to), addressOf(from), bytes, stream.get());
    if (wait)
      GRADC_CUDA(cuStreamSynchronize, stream.get());
    else
      context->markBusy(stream.get());
  }

  /// Also leaves in `key` all that the partition's launches depend on.
  gradc_abi_frame translate(gradc_abi_frame frame, gradc_abi_partition partition) {
    using Table = void *const *gradc_abi_frame::*;
    const size_t inputs = program.inputs().size();
    const size_t outputs = program.outputs().size();
    const size_t parameters = program.parameters().size();
    tables.clear();
    tables.reserve((2 * inputs) + (2 * outputs) + (5 * parameters) + 2);
    for (const auto &[table, count] : std::initializer_list<std::pair<Table, size_t>>{
             {&gradc_abi_frame::inputs, inputs},
             {&gradc_abi_frame::outputs, outputs},
             {&gradc_abi_frame::input_gradients, inputs},
             {&gradc_abi_frame::output_gradients, outputs},
             {&gradc_abi_frame::parameters, parameters},
             {&gradc_abi_frame::gradients, parameters},
             {&gradc_abi_frame::first_moments, parameters},
             {&gradc_abi_frame::second_moments, parameters},
             {&gradc_abi_frame::gradient_rows, parameters},
             {&gradc_abi_frame::features, 2}}) {
      if (frame.*table == nullptr)
        continue;
      // A table that this call does not use may still point at the caller's tensors of another.
      for (const void *host :
           std::span(std::exchange(frame.*table, tables.data() + tables.size()), count))
        tables.push_back(host == nullptr ? nullptr : context->twinOf(host));
    }
    frame.saved = twinOf(frame.saved);
    frame.scratch = twinOf(frame.scratch);
    frame.constants = workspace.data() + libraryBytes;
    frame.runtime = this;
    connect(frame);

    const auto sparseTables = std::ranges::count_if(program.parameters(), [](const auto *each) {
      return hasFlag(*each, GRADC_ABI_ROW_SPARSE);
    });
    key.assign({reinterpret_cast<uintptr_t>(partition), addressOf(frame.saved),
                addressOf(frame.scratch), frame.settings->accumulate});
    key.insert(key.end(), frame.dimensions,
               frame.dimensions + program->dimension_count + sparseTables +
                   program.computedCount());
    std::ranges::transform(tables, std::back_inserter(key), addressOf);
    return frame;
  }

  /// For what generated code calls. Nothing may unwind through that, so the first failure is kept.
  void attempt(const auto &body) noexcept {
    try {
      if (failure == nullptr && !halted)
        body();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  /// Returns whether the partition goes on.
  bool pause(Pause kind) noexcept {
    attempt([&] {
      if (graphs.isRecording())
        return graphs.cut(kind);
      if (kind != Pause::None && !reported)
        control.request();
      reported |= kind == Pause::Report;
      halted = kind == Pause::Confirm && control.await() != 0;
    });
    return failure == nullptr && !halted;
  }

  void multiply(gradc_abi_fused_product product) {
    if (product.combination == GRADC_ABI_ACCUMULATES && hostFrame->settings->accumulate == 0)
      product.combination = GRADC_ABI_REPLACES;
    attempt([&] { products.multiply(product); });
  }

  static CudaDevice &of(const gradc_abi_frame *frame) {
    return *static_cast<CudaDevice *>(frame->runtime);
  }

  template <typename Number>
  static int64_t read(const gradc_abi_frame *frame, const void *address) {
    Number number = 0;
    of(frame).attempt([&] { of(frame).transfer(&number, address, sizeof(number), true); });
    return number;
  }

  static void connect(gradc_abi_frame &frame) {
    using Frame = const gradc_abi_frame *;
    static constexpr gradc_abi_device calls{
        [](Frame frame, int64_t kernel, int64_t blocks, int64_t threads, const int64_t *parameters,
           int64_t count) {
          of(frame).attempt([&] {
            of(frame).kernels.launch(of(frame).stream.get(), kernel, blocks, threads,
                                     {parameters, static_cast<size_t>(count)});
          });
        },
        [](Frame frame, const gradc_abi_product *product) {
          of(frame).multiply({*product, product->type_bits});
        },
        read<uint8_t>,
        [](Frame frame, const gradc_abi_fused_product *product) { of(frame).multiply(*product); },
        [](Frame frame, const gradc_abi_convolution *convolution) {
          of(frame).attempt([&] { of(frame).convolutions.value().run(*convolution); });
        },
        [](Frame frame) { of(frame).pause(Pause::Report); },
        [](Frame frame) { of(frame).pause(Pause::Confirm); },
        read<int64_t>};
    frame.device = &calls;
    frame.host = [](Frame frame, int64_t call, void *const *data, const int64_t *extents) {
      int64_t status = 1;
      of(frame).attempt([&] { status = of(frame).callHost(call, data, extents); });
      return of(frame).failure == nullptr ? status : 1;
    };
    if (frame.trace != nullptr)
      frame.trace = [](Frame frame, int64_t launch) {
        of(frame).attempt([&self = of(frame), launch] {
          GRADC_CUDA(cuStreamSynchronize, self.stream.get());
          self.hostFrame->trace(self.hostFrame, launch);
        });
      };
  }

  /// The callback gets the host's side of each tensor.
  int64_t callHost(int64_t index, void *const *data, const int64_t *extents) {
    // On the CPU, a failed check would have ended the partition before this.
    control.request();
    if (control.await() != 0)
      return 1;
    const gradc_abi_host_call &call = *program.hostCalls()[index];
    const size_t count = tensorCount(call);
    const size_t firstWritten = count - (call.backward != 0 ? call.input_count : call.output_count);
    pointers.assign(count, nullptr);
    sizes.assign(count, 0);
    const int64_t *shape = extents;
    for (size_t i = 0; i < count; ++i) {
      const gradc_abi_tensor *tensor = call.tensors[i];
      if (tensor == nullptr)
        continue;
      sizes[i] = elementCount(Shape(shape, tensor->rank)) * elementBytes(typeOf(*tensor));
      shape += tensor->rank;
      pointers[i] = context->hostOf(data[i], sizes[i]);
      if (i < firstWritten)
        transfer(pointers[i], data[i], sizes[i], true);
    }
    // The callback finds the application's context, and may change that.
    running.reset();
    const int64_t status = hostFrame->host(hostFrame, index, pointers.data(), extents);
    running.emplace(*context);
    for (size_t i = firstWritten; status == 0 && i < count; ++i)
      transfer(data[i], pointers[i], sizes[i], true);
    return status;
  }

  const Program program;
  const gradc_abi_device_code code;
  const std::shared_ptr<Context> context;
  /// Set while the other members are made, and during a run.
  std::optional<Context::Current> running;
  const std::shared_ptr<void> stream;
  const Block own;
  /// On the device, at the start of that block.
  const std::span<std::byte> workspace;
  Control control;
  Kernels kernels;
  Products products;
  std::optional<Convolutions> convolutions;
  Uploads uploads;
  Graphs graphs;

  // Of the run in progress.
  const gradc_abi_frame *hostFrame = nullptr;
  std::exception_ptr failure;
  bool reported = false;
  /// A check has failed, and the work that follows cannot tell.
  bool halted = false;
  std::vector<void *> tables;
  std::vector<Address> key;
  std::vector<void *> pointers;
  std::vector<size_t> sizes;
};

} // namespace
} // namespace gradc::rt::cuda

gradc::rt::Device *gradc_open_cuda(const gradc::rt::Program &program,
                                   const gradc_options &options) {
  return new gradc::rt::cuda::CudaDevice(program, options);
}

int gradc_count_cuda_devices() { return gradc::rt::cuda::countDevices(); }
