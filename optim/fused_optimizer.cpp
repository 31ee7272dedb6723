#include <levin/core/internal/text.h>
#include <levin/optim/algorithm.h>
#include <levin/optim/fused_optimizer.h>
#include <levin/optim/internal/archive.h>
#include <levin/optim/optimizer_state.h>

#include <torch/utils.h>

namespace levin::optim {
namespace {

// An archive nests by text keys alone.
State with_text_keys(const State& numbered) {
  State dict = State::dict();
  for (size_t i = 0; i < numbered.size(); ++i) {
    dict.set(internal::str(numbered.is_dict() ? numbered.keys()[i] : State(i)), numbered.values()[i]);
  }
  return dict;
}

}  // namespace

FusedOptimizer::FusedOptimizer(std::unique_ptr<torch::optim::OptimizerOptions> defaults)
    : Optimizer(std::vector<torch::optim::OptimizerParamGroup>(), std::move(defaults)) {}

torch::Tensor FusedOptimizer::step(LossClosure closure) {
  torch::Tensor loss;
  if (closure) {
    const torch::AutoGradMode with_grad(true);
    loss = closure();
  }
  const torch::NoGradGuard no_grad;
  for (auto& group : param_groups_) update(group, {});
  return loss;
}

void FusedOptimizer::step_unless(const torch::Tensor& found_inf) {
  if (!found_inf.defined() || found_inf.dim() != 0 || found_inf.scalar_type() != torch::kFloat32) {
    internal::misconfigured("step_unless needs a float32 scalar, but got found_inf=", State(found_inf), ".");
  }
  if (found_inf.is_cpu() && *found_inf.const_data_ptr<float>() != 0) return;
  const torch::NoGradGuard no_grad;
  // The kernels skip a step only for exactly 1.
  const torch::Tensor flag = found_inf.is_cpu() ? torch::Tensor() : found_inf.ne(0).to(torch::kFloat32);
  for (auto& group : param_groups_) update(group, flag);
}

void FusedOptimizer::save(torch::serialize::OutputArchive& archive) const {
  if (algorithm_of(*this) == nullptr) return;
  State saved = state_dict(*this);
  for (const char* key : {"state", "param_groups"}) saved.set(key, with_text_keys(saved[key]));
  internal::write_archive(saved, archive);
}

void FusedOptimizer::load(torch::serialize::InputArchive& archive) {
  if (algorithm_of(*this) == nullptr) return;
  State saved = internal::read_archive(archive);
  const State& entries = saved["state"];
  State numbered = State::dict();
  for (const State& group : saved["param_groups"].values()) {
    for (const State& id : group["params"].values()) {
      if (const State* entry = entries.find(internal::str(id))) numbered.set(id, *entry);
    }
  }
  saved.set("state", numbered);
  saved.set("param_groups", State::list(saved["param_groups"].values()));
  load_state_dict(*this, saved);
}

}  // namespace levin::optim
