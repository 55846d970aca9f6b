// Runs a program's partitions on one stream.
#include "runtime/HostCalls.h"
#include "runtime/Memory.h"
#include "runtime/cuda/Graphs.h"
#include "runtime/cuda/Products.h"

#include <algorithm>
#include <utility>

namespace gradc::rt::cuda {
namespace {

/// What the runtime and the kernels exchange on each run.
struct Control {
  gradc_abi_settings settings;
  gradc_abi_results results;
};

// One small block holds the workspace of cuBLAS, the Control, the parts of the loss, the rates, and
// then the program's constants.
constexpr size_t controlOffset = Products::workspaceBytes;
constexpr size_t partsOffset = controlOffset + sizeof(Control);

size_t ratesOffsetOf(const Program &program) {
  return partsOffset + (program.lossPartCount() * sizeof(gradc_abi_loss_part));
}

size_t constantsOffsetOf(const Program &program) {
  constexpr size_t alignment = 256;
  const size_t end =
      ratesOffsetOf(program) + (program.parameters().size() * sizeof(gradc_abi_rates));
  return (end + alignment - 1) / alignment * alignment;
}

std::shared_ptr<void> createStream(Context &context) {
  const Context::Current current(context);
  Handle stream = nullptr;
  // Otherwise the application's use of the default stream would break a capture.
  GRADC_CUDA(cuStreamCreate, &stream, NonBlockingStream);
  return context.own(stream, driver().cuStreamDestroy_v2);
}

class CudaDevice final : public Device {
public:
  CudaDevice(const Program &program, const gradc_options &options)
      : program(program), code(*program.deviceCode()), ratesOffset(ratesOffsetOf(program)),
        constantsOffset(constantsOffsetOf(program)),
        context(std::make_shared<Context>(options.device, code.compute_capability)),
        stream(createStream(*context)), own({}, constantsOffset + code.constant_bytes, this),
        control(*new (own.data() + controlOffset) Control{}), graphs(*context, stream.get()) {
    const Context::Current current(*context);
    loadKernels();
    products.emplace(*context, stream.get(), context->twinOf(own.data()), options.allow_tf32 != 0);
    std::copy_n(static_cast<const std::byte *>(code.constants), code.constant_bytes,
                own.data() + constantsOffset);
    upload(own.data() + constantsOffset, code.constant_bytes);
  }

  std::shared_ptr<void> addTwin(std::byte *host, size_t bytes) override {
    return context->addTwin(host, bytes);
  }

  void upload(const void *host, size_t bytes) override {
    transfer(twinOf(host), host, bytes, true);
  }
  void download(void *host, size_t bytes) override { transfer(host, twinOf(host), bytes, true); }

  void copy(void *to, const void *from, size_t bytes) override {
    void *ownTo = context->twinOf(to, bytes);
    const void *ownFrom = context->twinOf(from, bytes);
    // The caller's memory is the caller's again when this returns.
    transfer(ownTo != nullptr ? ownTo : to, ownFrom != nullptr ? ownFrom : from, bytes,
             ownTo == nullptr || ownFrom == nullptr);
  }

  void zero(void *host, size_t bytes) override {
    const Context::Current current(*context);
    if (bytes != 0)
      GRADC_CUDA(cuMemsetD8Async, addressOf(twinOf(host)), 0, bytes, stream.get());
  }

  void awaitApplication() override {
    const Context::Current current(*context);
    GRADC_CUDA(cuStreamSynchronize, nullptr);
  }

  int64_t run(gradc_abi_partition partition, const gradc_abi_frame &frame, bool waits) override {
    hostFrame = &frame;
    const gradc_abi_frame translated = translate(frame, partition);
    control = {*frame.settings, *frame.results};
    control.results.status = 0;
    const std::span parts =
        std::as_writable_bytes(std::span(frame.loss_parts, program.lossPartCount()));
    std::ranges::copy(parts, own.data() + partsOffset);
    std::ranges::copy(std::as_bytes(std::span(frame.rates, program.parameters().size())),
                      own.data() + ratesOffset);
    failure = nullptr;
    running.emplace(*context);
    const std::unique_ptr<CudaDevice, void (*)(CudaDevice *)> leave(
        this, [](CudaDevice *self) { self->running.reset(); });
    transfer(twinOf(&control), &control, constantsOffset - controlOffset, false);

    int64_t status = 0;
    const auto enqueue = [&] {
      status = partition(&translated);
      return status == 0 && failure == nullptr;
    };
    if (waits || frame.trace != nullptr)
      enqueue();
    else
      graphs.run(key, std::cref(enqueue));
    attempt([&] { download(&control.results, sizeof(control.results) + parts.size()); });
    if (failure != nullptr) {
      // What was queued before it must not overlap the next call's transfers.
      driver().cuStreamSynchronize(stream.get());
      std::rethrow_exception(failure);
    }
    *frame.results = control.results;
    std::copy_n(own.data() + partsOffset, parts.size(), parts.begin());
    return control.results.status != 0 ? control.results.status : status;
  }

private:
  void loadKernels() {
    Handle loaded = nullptr;
    const int status = driver().cuModuleLoadData(&loaded, code.ptx);
    if (status == UnsupportedPtxVersion)
      fail(GRADC_INCOMPATIBLE, "the CUDA driver is too old for the PTX of program '", program->name,
           "': update it, or compile with an older --cuda-arch");
    checkDriver(status, "cuModuleLoadData");
    module = context->own(loaded, driver().cuModuleUnload);
    for (const char *name : std::span(code.kernels, code.kernel_count))
      GRADC_CUDA(cuModuleGetFunction, &kernels.emplace_back(), loaded, name);
  }

  void *twinOf(const void *host) const {
    void *twin = context->twinOf(host);
    if (twin == nullptr && host != nullptr)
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
  }

  /// Also leaves in `key` all that the partition's launches depend on.
  gradc_abi_frame translate(gradc_abi_frame frame, gradc_abi_partition partition) {
    using Table = void *const *gradc_abi_frame::*;
    const size_t inputs = program.inputs().size();
    const size_t outputs = program.outputs().size();
    const size_t parameters = program.parameters().size();
    tables.clear();
    tables.reserve((2 * inputs) + (2 * outputs) + (5 * parameters));
    for (const auto &[table, count] : std::initializer_list<std::pair<Table, size_t>>{
             {&gradc_abi_frame::inputs, inputs},
             {&gradc_abi_frame::outputs, outputs},
             {&gradc_abi_frame::input_gradients, inputs},
             {&gradc_abi_frame::output_gradients, outputs},
             {&gradc_abi_frame::parameters, parameters},
             {&gradc_abi_frame::gradients, parameters},
             {&gradc_abi_frame::first_moments, parameters},
             {&gradc_abi_frame::second_moments, parameters},
             {&gradc_abi_frame::gradient_rows, parameters}}) {
      // A table that this call does not use may still point at the caller's tensors of another.
      for (const void *host :
           std::span(std::exchange(frame.*table, tables.data() + tables.size()), count))
        tables.push_back(context->twinOf(host));
    }
    frame.settings = static_cast<gradc_abi_settings *>(twinOf(&control.settings));
    frame.results = static_cast<gradc_abi_results *>(twinOf(&control.results));
    frame.saved = twinOf(frame.saved);
    frame.scratch = twinOf(frame.scratch);
    frame.constants = twinOf(own.data() + constantsOffset);
    frame.rates = static_cast<gradc_abi_rates *>(twinOf(own.data() + ratesOffset));
    frame.loss_parts = static_cast<gradc_abi_loss_part *>(twinOf(own.data() + partsOffset));
    frame.runtime = this;
    connect(frame);

    const auto sparseTables = std::ranges::count_if(program.parameters(), [](const auto *each) {
      return hasFlag(*each, GRADC_ABI_ROW_SPARSE);
    });
    key.assign({reinterpret_cast<uintptr_t>(partition), addressOf(frame.saved)});
    key.insert(key.end(), frame.dimensions,
               frame.dimensions + program->dimension_count + sparseTables);
    std::ranges::transform(tables, std::back_inserter(key), addressOf);
    return frame;
  }

  /// For what generated code calls. Nothing may unwind through that, so the first failure is kept.
  void attempt(const auto &body) noexcept {
    try {
      if (failure == nullptr)
        body();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  static CudaDevice &of(const gradc_abi_frame *frame) {
    return *static_cast<CudaDevice *>(frame->runtime);
  }

  static void connect(gradc_abi_frame &frame) {
    using Frame = const gradc_abi_frame *;
    static constexpr gradc_abi_device calls{
        [](Frame frame, int64_t kernel, int64_t blocks, int64_t threads, const int64_t *parameters,
           int64_t count) {
          of(frame).attempt([&] {
            of(frame).launch(kernel, blocks, threads, {parameters, static_cast<size_t>(count)});
          });
        },
        [](Frame frame, const gradc_abi_product *product) {
          of(frame).attempt([&] { of(frame).products->multiply(*product); });
        },
        [](Frame frame, const void *address) {
          uint8_t byte = 0;
          of(frame).attempt([&] { of(frame).transfer(&byte, address, 1, true); });
          return int64_t{byte};
        }};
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

  void launch(int64_t kernel, int64_t blocks, int64_t threads, std::span<const int64_t> values) {
    if (blocks > INT32_MAX)
      fail(GRADC_INVALID_ARGUMENT, "kernel '", code.kernels[kernel], "' needs ", blocks,
           " blocks, which CUDA cannot launch: compile with smaller dimensions");
    pointers.clear();
    for (const int64_t &value : values)
      pointers.push_back(const_cast<int64_t *>(&value));
    const int status = driver().cuLaunchKernel(kernels[kernel], blocks, 1, 1, threads, 1, 1, 0,
                                               stream.get(), pointers.data(), nullptr);
    if (status != Success)
      checkDriver(status, concat("cuLaunchKernel of '", code.kernels[kernel], "'"));
  }

  /// The callback gets the host's side of each tensor.
  int64_t callHost(int64_t index, void *const *data, const int64_t *extents) {
    // On the CPU, a failed check would have ended the partition before this.
    download(&control.results, sizeof(control.results));
    if (control.results.status != 0)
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
  const gradc_abi_device_code &code;
  const size_t ratesOffset;
  const size_t constantsOffset;
  const std::shared_ptr<Context> context;
  const std::shared_ptr<void> stream;
  const Block own;
  Control &control;
  std::shared_ptr<void> module;
  std::vector<Handle> kernels;
  std::optional<Products> products;
  Graphs graphs;

  // Of the run in progress.
  const gradc_abi_frame *hostFrame = nullptr;
  std::optional<Context::Current> running;
  std::exception_ptr failure;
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
