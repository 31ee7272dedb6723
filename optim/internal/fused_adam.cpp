#include <levin/core/internal/text.h>
#include <levin/optim/internal/fused_kernels.h>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>

#include <cmath>

namespace levin::internal {
namespace {

struct AdamSettings {
  double lr, beta1, beta2, eps, weight_decay;
  bool amsgrad, maximize, decoupled;
};

AdamSettings adam_settings(const GroupOptions& options, const GroupOptions& defaults) {
  const ExtraOptions& extra = extra_options(options, defaults);
  const auto read = [&](const auto& o, bool decoupled) {
    const auto [beta1, beta2] = o.betas();
    return AdamSettings{o.lr(),           beta1,       beta2,          o.eps(),
                        o.weight_decay(), o.amsgrad(), extra.maximize, decoupled};
  };
  if (const auto* o = dynamic_cast<const torch::optim::AdamWOptions*>(&options)) return read(*o, true);
  if (const auto* o = dynamic_cast<const torch::optim::AdamOptions*>(&options)) {
    return read(*o, extra.decoupled_weight_decay);
  }
  misconfigured("A parameter group of Adam has another optimizer's options.");
}

void unfused_adam(const KernelCall& call, const AdamSettings& s) {
  for (size_t i = 0; i < call.parameters.size(); ++i) {
    const torch::Tensor& parameter = call.parameters[i];
    const auto step = call.steps[i].item<double>();
    torch::Tensor gradient = s.maximize ? -call.gradients[i] : call.gradients[i];
    if (s.weight_decay != 0 && s.decoupled) parameter.mul_(1 - s.lr * s.weight_decay);
    if (s.weight_decay != 0 && !s.decoupled) gradient = gradient.add(parameter, s.weight_decay);
    const torch::Tensor& mean = call.moments[0][i].lerp_(gradient, 1 - s.beta1);
    torch::Tensor square = call.moments[1][i].mul_(s.beta2).addcmul_(gradient, gradient, 1 - s.beta2);
    if (s.amsgrad) square = call.moments[2][i].clamp_min_(square);
    const torch::Tensor divisor = square.sqrt().div_(std::sqrt(1 - std::pow(s.beta2, step))).add_(s.eps);
    parameter.addcdiv_(mean, divisor, -s.lr / (1 - std::pow(s.beta1, step)));
  }
}

void count_step(const KernelCall& call, const std::optional<torch::Tensor>& skip) {
  if (skip) {
    at::_foreach_add_(call.steps, 1 - *skip);
  } else if (call.device().is_cpu()) {
    // An operator call for each of these would take longer than a small model's whole update.
    for (const torch::Tensor& step : call.steps) ++*step.mutable_data_ptr<float>();
  } else {
    at::_foreach_add_(call.steps, 1);
  }
}

// The moments of a weight whose gradient stays zero, as behind a dead ReLU, decay into denormal
// numbers and stay there, and CPUs are slow on those. Values this small vanish beside `eps`.
void flush_tiny_moments(const KernelCall& call, const AdamSettings& s) {
  constexpr int64_t kPeriod = 64;
  constexpr std::array kNegligible = {1e-30, 1e-36};
  if (!call.device().is_cpu() || call.parameters[0].scalar_type() != torch::kFloat32 || s.eps < 1e-10) return;
  for (size_t i = 0; i < call.steps.size(); ++i) {
    if (static_cast<int64_t>(*call.steps[i].const_data_ptr<float>()) % kPeriod != 0) continue;
    for (size_t kind = 0; kind < kNegligible.size(); ++kind) {
      torch::Tensor moment = call.moments[kind][i];
      at::hardshrink_out(moment, moment, kNegligible[kind]);
    }
  }
}

struct FusedAdamState final : torch::optim::OptimizerCloneableParamState<FusedAdamState>, optim::FieldOwner {
  optim::Fields fields() override {
    constexpr auto kMoment = optim::Field::Role::moment;
    return {{"step", &step},
            {"exp_avg", &exp_avg, kMoment},
            {"exp_avg_sq", &exp_avg_sq, kMoment},
            {"max_exp_avg_sq", &max_exp_avg_sq, kMoment}};
  }

  /// A float32 scalar on the parameter's device, where an overflow can hold it back.
  torch::Tensor step;
  torch::Tensor exp_avg;
  torch::Tensor exp_avg_sq;
  torch::Tensor max_exp_avg_sq;
};

class FusedAdam final : public optim::FusedOptimizer, public StockAlgorithm {
 public:
  FusedAdam(std::unique_ptr<GroupOptions> defaults, bool adamw)
      : FusedOptimizer(std::move(defaults)), StockAlgorithm(adam_algorithm(adamw)) {}

 private:
  std::unique_ptr<ParamState> new_state() const override { return std::make_unique<FusedAdamState>(); }

  void update(torch::optim::OptimizerParamGroup& group, const torch::Tensor& found_inf) override {
    static const auto coupled = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_adam_", "");
    static const auto decoupled = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_adamw_", "");
    const AdamSettings s = adam_settings(group.options(), defaults());
    KernelCalls calls(group.params().size());
    for (const torch::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (parameter.grad().layout() != torch::kStrided) {
        misconfigured("Adam cannot use the sparse gradient of a parameter of shape ", parameter.sizes(),
                      ". Build the layer with sparse(false), or give that parameter to SGD or Adagrad.");
      }
      KernelCall& call = calls.add(parameter, can_fuse(s.decoupled ? decoupled : coupled, parameter));
      auto& state = optim::state_of<FusedAdamState>(*this, parameter);
      if (!state.step.defined()) state.step = torch::zeros({}, parameter.options().dtype(torch::kFloat32));
      if (state.step.device() != parameter.device()) state.step = state.step.to(parameter.device());
      calls.add_moment(call, 0, state.exp_avg, parameter);
      calls.add_moment(call, 1, state.exp_avg_sq, parameter);
      if (s.amsgrad) calls.add_moment(call, 2, state.max_exp_avg_sq, parameter);
      call.steps.reserve(group.params().size());
      call.steps.push_back(state.step);
    }
    calls.run(found_inf, [&](const KernelCall& call, const std::optional<torch::Tensor>& skip) {
      count_step(call, skip);
      const auto& [means, squares, largest] = call.moments;
      if (!call.fused) {
        unfused_adam(call, s);
      } else if (s.decoupled) {
        at::_fused_adamw_(call.parameters, call.gradients, means, squares, largest, call.steps, s.lr, s.beta1,
                          s.beta2, s.weight_decay, s.eps, s.amsgrad, s.maximize, std::nullopt, skip);
      } else {
        at::_fused_adam_(call.parameters, call.gradients, means, squares, largest, call.steps, s.lr, s.beta1,
                         s.beta2, s.weight_decay, s.eps, s.amsgrad, s.maximize, std::nullopt, skip);
      }
      flush_tiny_moments(call, s);
    });
  }
};

}  // namespace

std::shared_ptr<optim::FusedOptimizer> make_fused_adam(std::unique_ptr<GroupOptions> defaults) {
  const bool adamw = dynamic_cast<torch::optim::AdamWOptions*>(defaults.get()) != nullptr;
  return std::make_shared<FusedAdam>(std::move(defaults), adamw);
}

}  // namespace levin::internal
