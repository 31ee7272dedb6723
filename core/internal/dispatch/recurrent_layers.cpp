#include <levin/core/internal/dispatch/generators.h>
#include <levin/core/internal/dispatch/interception.h>
#include <levin/core/internal/dispatch/recurrent_layers.h>

#include <ATen/autocast_mode.h>

namespace levin::internal {
namespace {

thread_local int recurrent_layer_scopes = 0;
/// A replica's or autograd's thread has the key from its caller, without a scope.
thread_local bool had_recurrent_layer_key = false;

/// A tensor, or an LSTM's two states.
void cast_argument(c10::IValue& argument, torch::Dtype dtype) {
  if (argument.isTensor()) {
    argument = argument.toTensor().to(dtype);
    return;
  }
  std::vector<torch::Tensor> tensors = argument.toTensorVector();
  for (torch::Tensor& tensor : tensors) tensor = tensor.to(dtype);
  argument = tensors;
}

void call_recurrent_layer(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  c10::IValue* arguments = stack->data() + (stack->size() - schema.arguments().size());
  const auto named = [&](const char* name) -> c10::IValue& {
    return arguments[schema.argumentIndexWithName(name).value()];
  };
  const torch::Device device = arguments[0].toTensor().device();
  c10::DispatchKeySet skipped(kRecurrentLayerKey);

  if (!device.is_cpu() && !device.is_meta() && named("train").toBool() && named("dropout").toDouble() > 0) {
    // LibTorch seeds cuDNN's state again after any `set_state`.
    if (const auto generator = default_generator_of(device)) rewrite_generator(*generator);
  }
  if (!device.is_cpu() && at::autocast::is_autocast_available(device.type()) &&
      at::autocast::is_autocast_enabled(device.type()) &&
      at::autocast::get_autocast_dtype(device.type()) == torch::kBFloat16) {
    const torch::Dtype dtype = named("params").toTensorList().get(0).scalar_type();
    cast_argument(arguments[0], dtype);
    cast_argument(named("hx"), dtype);
    skipped = skipped.add(at::autocast::get_autocast_dispatch_key_from_device_type(device.type()));
  }
  const c10::impl::ExcludeDispatchKeyGuard below(skipped);
  op.callBoxed(stack);
}

torch::Library recurrent_layer_kernels() {
  torch::Library kernels = intercept_at(kRecurrentLayerKey);
  for (const char* name : {"gru.data", "gru.input", "lstm.data", "lstm.input", "rnn_relu.data",
                           "rnn_relu.input", "rnn_tanh.data", "rnn_tanh.input"}) {
    kernels.impl(name, torch::CppFunction::makeFromBoxedFunction<&call_recurrent_layer>());
  }
  return kernels;
}

}  // namespace

void RecurrentLayerScope::begin() {
  static const torch::Library kernels = recurrent_layer_kernels();
  if (recurrent_layer_scopes++ == 0)
    had_recurrent_layer_key = c10::impl::tls_is_dispatch_key_included(kRecurrentLayerKey);
  c10::impl::tls_set_dispatch_key_included(kRecurrentLayerKey, true);
}

void RecurrentLayerScope::end() {
  if (recurrent_layer_scopes == 0) return;
  if (--recurrent_layer_scopes == 0)
    c10::impl::tls_set_dispatch_key_included(kRecurrentLayerKey, had_recurrent_layer_key);
}

}  // namespace levin::internal
