#include <levin/core/internal/call_label.h>
#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/batch_norm/synced_normalization.h>

#include <torch/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/utils.h>

namespace levin::internal {
namespace {

using torch::autograd::AutogradContext;

/// For each transport, over all ranks. The count stays a tensor, since reading it would wait for the device.
struct BatchMoments {
  torch::Tensor mean;
  torch::Tensor variance;
  torch::Tensor count;
};

std::vector<int64_t> all_but_transports(const torch::Tensor& input) {
  std::vector<int64_t> dimensions{0};
  dimensions.reserve(static_cast<size_t>(input.dim()));
  for (int64_t dimension = 2; dimension < input.dim(); ++dimension) dimensions.push_back(dimension);
  return dimensions;
}

/// Merges each rank's own mean and variance. Sums of squares would cancel where the mean is large.
BatchMoments moments_over_ranks(const torch::Tensor& input, Collectives& ranks) {
  const torch::Dtype dtype = c10::promoteTypes(input.scalar_type(), torch::kFloat);
  // Each rank fills a row, so that one sum gathers them all.
  torch::Tensor rows = torch::zeros({ranks.world_size(), 3, input.size(1)}, input.options().dtype(dtype));
  if (input.numel() > 0) {
    const auto [variance, mean] =
        torch::var_mean(input.to(dtype), all_but_transports(input), /*unbiased=*/false);
    rows[ranks.global_rank()].copy_(
        torch::stack({mean, variance, torch::full_like(mean, input.numel() / input.size(1))}));
  }
  const CallLabel label("a layer of sync_batchnorm");
  const std::vector<torch::Tensor> columns = ranks.all_reduce(rows, ReduceOp::sum).unbind(1);
  const torch::Tensor count = columns[2].sum(0);
  const torch::Tensor shares = columns[2] / count.clamp_min(1);
  const torch::Tensor mean = (shares * columns[0]).sum(0);
  return {mean, (shares * (columns[1] + (columns[0] - mean).square())).sum(0), count};
}

struct NormalizeOverRanks : torch::autograd::Function<NormalizeOverRanks> {
  static torch::Tensor forward(AutogradContext* context, const torch::Tensor& input,
                               const torch::Tensor& weight, const torch::Tensor& bias,
                               const BatchMoments& moments, double eps, Collectives* ranks) {
    context->save_for_backward(
        {input, weight, moments.mean, (moments.variance + eps).rsqrt(), moments.count});
    context->saved_data["ranks"] = c10::IValue::make_capsule(c10::make_intrusive<Ranks>(ranks));
    return torch::batch_norm(input, weight, bias, moments.mean, moments.variance, /*training=*/false, 0, eps,
                             /*cudnn_enabled=*/false);
  }

  static torch::autograd::variable_list backward(AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    if (torch::GradMode::is_enabled()) {
      misconfigured(
          "sync_batchnorm has no second derivative, which create_graph=true asks for. Turn one of them off.");
    }
    const auto saved = context->get_saved_variables();
    const auto& [input, weight, mean, inverse_deviation, count] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    std::vector<int64_t> shape(static_cast<size_t>(input.dim()), 1);
    shape[1] = input.size(1);

    const torch::Tensor gradient = gradients[0].to(mean.scalar_type());
    const torch::Tensor normalized = (input - mean.view(shape)).mul_(inverse_deviation.view(shape));
    // These two stay local: they are averaged with all other gradients.
    const torch::Tensor of_bias = gradient.sum(all_but_transports(input));
    const torch::Tensor of_weight = (gradient * normalized).sum(all_but_transports(input));
    torch::Tensor of_input;
    if (context->needs_input_grad(0)) {
      Collectives& ranks = *static_cast<Ranks&>(*context->saved_data["ranks"].toCapsule()).collectives;
      const CallLabel label("backward through sync_batchnorm");
      const torch::Tensor means = ranks.all_reduce(torch::stack({of_bias, of_weight}), ReduceOp::sum) / count;
      of_input = (gradient - means[0].view(shape)).addcmul_(normalized, means[1].view(shape), -1);
      of_input = of_input.mul_((inverse_deviation * weight).view(shape)).to(input.scalar_type());
    }
    return {of_input, of_weight, of_bias, {}, {}, {}};
  }

  struct Ranks : torch::CustomClassHolder {
    explicit Ranks(Collectives* ranks) : collectives(ranks) {}
    Collectives* collectives;
  };
};

}  // namespace

torch::Tensor synced_batch_norm(const torch::Tensor& input, const torch::Tensor& weight,
                                const torch::Tensor& bias, const torch::Tensor& running_mean,
                                const torch::Tensor& running_var, double momentum, double eps,
                                Collectives& ranks) {
  const BatchMoments moments = moments_over_ranks(input.detach(), ranks);
  const torch::Dtype dtype = moments.mean.scalar_type();
  const auto update = [&](const torch::Tensor& running, const torch::Tensor& value) {
    // As in LibTorch's kernels, the version stays, so that graphs which have saved the tensor remain valid.
    if (running.defined())
      running.variable_data().copy_(torch::lerp(running.detach().to(dtype), value, momentum));
  };
  update(running_mean, moments.mean);
  update(running_var, moments.variance * moments.count / (moments.count - 1).clamp_min(1));
  return NormalizeOverRanks::apply(
      input, weight.defined() ? weight.to(dtype) : torch::ones_like(moments.mean),
      bias.defined() ? bias.to(dtype) : torch::zeros_like(moments.mean), moments, eps, &ranks);
}

}  // namespace levin::internal
