#include "runtime/program/HostCalls.h"

#include <algorithm>

namespace gradc::rt {
namespace {

std::string opName(const gradc_abi_host_call &call) {
  return concat(call.domain, *call.domain == '\0' ? "" : "::", call.op);
}

const gradc_host_op *findOp(std::span<const gradc_host_op> ops, const gradc_abi_host_call &call) {
  const auto found = std::ranges::find_if(ops, [&](const gradc_host_op &op) {
    return std::string_view(op.domain == nullptr ? "" : op.domain) == call.domain &&
           op.op != nullptr && std::string_view(op.op) == call.op;
  });
  return found == ops.end() ? nullptr : &*found;
}

} // namespace

HostCalls::HostCalls(const Program &program, const gradc_options &options)
    : calls(program.hostCalls()) {
  if (options.host_ops == nullptr && options.host_op_count != 0)
    fail(GRADC_INVALID_ARGUMENT, "host_ops is a null pointer, and host_op_count is not 0");
  std::string missing;
  for (const gradc_abi_host_call *call : calls) {
    const gradc_host_op *op = findOp({options.host_ops, options.host_op_count}, *call);
    const gradc_host_op given = op == nullptr ? gradc_host_op{} : *op;
    callbacks.push_back({call->backward != 0 ? given.backward : given.forward, given.context});
    views.resize(std::max(views.size(), tensorCount(*call)));
    const std::string what =
        concat("\n  ", call->backward != 0 ? "backward" : "forward", " of ", opName(*call), ",");
    if (callbacks.back().function == nullptr && missing.find(what) == std::string::npos)
      missing += concat(what, " for node '", call->node, "'");
  }
  if (!missing.empty())
    fail(GRADC_INVALID_ARGUMENT, "program '", program->name,
         "' leaves ops to the host. Make the trainer in C, C++ or Python, with these callbacks "
         "among its host ops:",
         missing);
}

int64_t HostCalls::run(int64_t index, void *const *data, const int64_t *extents) noexcept {
  const gradc_abi_host_call &call = *(latest = calls[index]);
  for (size_t i = 0; i < tensorCount(call); ++i) {
    views[i] = {};
    if (const gradc_abi_tensor *tensor = call.tensors[i]) {
      views[i] = gradc_tensor(data[i], typeOf(*tensor), static_cast<int>(tensor->rank), extents);
      extents += tensor->rank;
    }
  }
  const DLTensor *outputs = views.data() + call.input_count;
  const DLTensor *gradients = outputs + call.output_count;
  const gradc_host_call arguments{.domain = call.domain,
                                  .op = call.op,
                                  .node = call.node,
                                  .attributes = call.attributes,
                                  .input_count = static_cast<size_t>(call.input_count),
                                  .output_count = static_cast<size_t>(call.output_count),
                                  .inputs = views.data(),
                                  .outputs = outputs,
                                  .output_gradients = call.backward != 0 ? gradients : nullptr,
                                  .input_gradients =
                                      call.backward != 0 ? gradients + call.output_count : nullptr};

  const char *failure = "it threw an exception";
  inCallback = true;
  try {
    failure = callbacks[index].function(callbacks[index].context, &arguments);
  } catch (...) { // NOLINT(bugprone-empty-catch): `failure` says so.
  }
  inCallback = false;
  if (failure == nullptr)
    return 0;
  message[std::string_view(failure).copy(message.data(), message.size() - 1)] = '\0';
  return 1;
}

void HostCalls::failLatest() const {
  fail(GRADC_HOST_FAILED, "node '", latest->node, "': the ",
       latest->backward != 0 ? "backward" : "forward", " callback of ", opName(*latest),
       " failed: ", message.data());
}

} // namespace gradc::rt
