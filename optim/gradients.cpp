#include <levin/core/internal/text.h>
#include <levin/optim/gradients.h>
#include <levin/optim/internal/layout.h>

#include <torch/utils.h>

namespace levin::optim {

std::vector<torch::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  const auto& groups = optimizer.param_groups();
  if (groups.size() == 1) return internal::distinct(groups[0].params());
  std::vector<torch::Tensor> all;
  for (const auto& group : groups) all.insert(all.end(), group.params().begin(), group.params().end());
  return internal::distinct(all);
}

torch::Tensor gradient_norm(const std::vector<torch::Tensor>& parameters) {
  const torch::NoGradGuard no_grad;
  const auto lists = internal::gradient_lists(parameters);
  if (lists.empty()) return torch::zeros({});
  const torch::Device device = lists[0][0].device();
  std::vector<torch::Tensor> norms;
  norms.reserve(parameters.size());
  for (const auto& list : lists) {
    for (torch::Tensor& norm : at::_foreach_norm(list, 2)) {
      norms.push_back(norm.device() == device ? std::move(norm) : norm.to(device));
    }
  }
  return at::linalg_vector_norm(torch::stack(norms), 2);
}

torch::Tensor clip_grad_norm(const std::vector<torch::Tensor>& parameters, double max_norm) {
  torch::Tensor total = gradient_norm(parameters);
  clip_grad_with_norm(parameters, max_norm, total);
  return total;
}

void clip_grad_with_norm(const std::vector<torch::Tensor>& parameters, double max_norm,
                         const torch::Tensor& total_norm) {
  if (!(max_norm >= 0)) internal::misconfigured("max_norm=", max_norm, " is not valid. Give 0 or more.");
  const torch::NoGradGuard no_grad;
  const torch::Tensor factor = (total_norm + 1e-6).reciprocal_().mul_(max_norm).clamp_max_(1.0);
  // On the host, looking is free and saves a pass over every gradient.
  if (factor.is_cpu() && factor.scalar_type() == torch::kFloat32 && *factor.const_data_ptr<float>() == 1)
    return;
  for (const auto& list : internal::gradient_lists(parameters))
    at::_foreach_mul_(list, factor.to(list[0].device()));
}

void clip_grad_value(const std::vector<torch::Tensor>& parameters, double limit) {
  if (!(limit >= 0)) internal::misconfigured("The clip value ", limit, " is not valid. Give 0 or more.");
  const torch::NoGradGuard no_grad;
  for (const auto& list : internal::gradient_lists(parameters)) {
    at::_foreach_clamp_min_(list, -limit);
    at::_foreach_clamp_max_(list, limit);
  }
}

void scale_gradients(const std::vector<torch::Tensor>& parameters, double factor) {
  if (factor == 1) return;
  const torch::NoGradGuard no_grad;
  for (const auto& list : internal::gradient_lists(parameters)) at::_foreach_mul_(list, factor);
}

void clear_gradients(torch::optim::Optimizer& optimizer) {
  for (auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params()) parameter.mutable_grad().reset();
  }
}

}  // namespace levin::optim
