#include <levin/core/internal/text.h>
#include <levin/optim/internal/fused_kernels.h>

#include <torch/optim/sgd.h>
#include <torch/version.h>

namespace levin::internal {
namespace {

bool can_fuse_sgd(const torch::Tensor& parameter) {
  static const auto kernel = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_sgd_", "");
  // LibTorch 2.10's CPU kernel leaves most 16-bit weights unchanged; 2.14's is known to be right.
  constexpr bool kHandles16Bits = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;
  return can_fuse(kernel, parameter) &&
         (kHandles16Bits || parameter.is_cuda() || parameter.element_size() > 2);
}

void unfused_sgd(const KernelCall& call, const torch::optim::SGDOptions& options, bool maximize) {
  for (size_t i = 0; i < call.parameters.size(); ++i) {
    torch::Tensor change = maximize ? -call.gradients[i] : call.gradients[i];
    if (options.weight_decay() != 0) change = change.add(call.parameters[i], options.weight_decay());
    if (options.momentum() != 0) {
      const torch::Tensor& buffer = call.moments[0][i];
      buffer.mul_(options.momentum()).add_(change, call.first_step ? 1 : 1 - options.dampening());
      change = options.nesterov() ? change.add(buffer, options.momentum()) : buffer;
    }
    call.parameters[i].add_(change, -options.lr());
  }
}

class FusedSGD final : public optim::FusedOptimizer, public StockAlgorithm {
 public:
  explicit FusedSGD(std::unique_ptr<GroupOptions> defaults)
      : FusedOptimizer(std::move(defaults)), StockAlgorithm(sgd_algorithm()) {}

 private:
  void update(torch::optim::OptimizerParamGroup& group, const torch::Tensor& found_inf) override {
    const auto* options = dynamic_cast<const torch::optim::SGDOptions*>(&group.options());
    if (options == nullptr) misconfigured("A parameter group of SGD has another optimizer's options.");
    const bool maximize = extra_options(group.options(), defaults()).maximize;

    // Momentum starts at zero, since a skipped kernel leaves it unwritten. That gives Python's first
    // step unless there is dampening, and only then must we know whether the first step happens.
    const bool damped = options->momentum() != 0 && options->dampening() != 0;
    const auto starts = [&](const torch::Tensor& parameter) {
      return damped && parameter.grad().defined() && state_.count(optim::state_key(parameter)) == 0;
    };
    if (found_inf.defined() && std::ranges::any_of(group.params(), starts) && found_inf.item<float>() != 0)
      return;

    KernelCalls calls(group.params().size());
    for (const torch::Tensor& parameter : group.params()) {
      const torch::Tensor& gradient = parameter.grad();
      if (!gradient.defined()) continue;
      // These touch only the rows that have a gradient. Anything more is done on a dense copy.
      if (gradient.is_sparse() && options->momentum() == 0 && options->weight_decay() == 0) {
        if (!found_inf.defined() || found_inf.item<float>() == 0) {
          parameter.add_(gradient, maximize ? options->lr() : -options->lr());
        }
        continue;
      }
      KernelCall& call = calls.add(parameter, can_fuse_sgd(parameter), starts(parameter));
      if (options->momentum() == 0) continue;
      auto& state = optim::state_of<torch::optim::SGDParamState>(*this, parameter);
      calls.add_moment(call, 0, state.momentum_buffer(), parameter);
    }
    calls.run(found_inf, [&](const KernelCall& call, const std::optional<torch::Tensor>& skip) {
      if (!call.fused) return unfused_sgd(call, *options, maximize);
      at::_fused_sgd_(call.parameters, call.gradients, call.moments[0], options->weight_decay(),
                      options->momentum(), options->lr(), options->dampening(), options->nesterov(), maximize,
                      call.first_step, std::nullopt, skip);
    });
  }
};

}  // namespace

std::shared_ptr<optim::FusedOptimizer> make_fused_sgd(std::unique_ptr<GroupOptions> defaults) {
  return std::make_shared<FusedSGD>(std::move(defaults));
}

}  // namespace levin::internal
