#include <levin/core/internal/device_copies.h>
#include <levin/core/internal/text.h>
#include <levin/optim/fused_optimizer.h>
#include <levin/optim/gradients.h>
#include <levin/optim/internal/layout.h>
#include <levin/plugins/precision/grad_scaler.h>

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/optim/lbfgs.h>
#include <torch/utils.h>

#include <limits>
#include <unordered_set>

namespace levin {
namespace {

std::optional<std::string> find_bad_scaler_option(const GradScalerOptions& options) {
  if (!(options.init_scale > 0 && options.init_scale <= std::numeric_limits<float>::max())) {
    return internal::str("init_scale=", options.init_scale, " must be above 0 and finite in float32.");
  }
  if (!(options.growth_factor > 1))
    return internal::str("growth_factor=", options.growth_factor, " must be above 1.");
  if (!(options.backoff_factor > 0 && options.backoff_factor < 1)) {
    return internal::str("backoff_factor=", options.backoff_factor, " must be between 0 and 1.");
  }
  if (options.growth_interval < 1 || options.growth_interval > std::numeric_limits<int32_t>::max()) {
    return internal::str("growth_interval=", options.growth_interval, " must be from 1 to 2147483647.");
  }
  return std::nullopt;
}

torch::Tensor either_flag(const torch::Tensor& first, const torch::Tensor& second) {
  return first.defined() ? torch::maximum(first, second.to(first.device())) : second;
}

// Returns whether any parameter had one of these gradients.
bool drop_those_with(std::vector<torch::Tensor>& parameters, const std::vector<torch::Tensor>& gradients) {
  if (gradients.empty()) return false;
  std::unordered_set<const void*> known;
  for (const torch::Tensor& gradient : gradients) known.insert(gradient.unsafeGetTensorImpl());
  return 0 < std::erase_if(parameters, [&](const torch::Tensor& parameter) {
           return known.contains(parameter.grad().unsafeGetTensorImpl());
         });
}

}  // namespace

GradScaler::GradScaler(GradScalerOptions options) : given_(options) {
  if (const auto problem = find_bad_scaler_option(options)) internal::misconfigured("GradScaler: ", *problem);
  restart(options, 0);
}

void GradScaler::restart(const GradScalerOptions& options, int64_t growth_tracker) {
  options_ = options;
  scale_ = torch::scalar_tensor(options.init_scale, torch::kFloat32);
  growth_tracker_ = torch::scalar_tensor(growth_tracker, torch::kInt32);
  any_overflowed_.reset();
  unscaled_.clear();
  progress_.clear();
}

void GradScaler::to(torch::Device device) {
  unscaled_.clear();
  const auto move = [&](torch::Tensor& tensor) {
    if (tensor.defined()) tensor = tensor.to(device);
  };
  for (torch::Tensor* tensor : {&scale_, &growth_tracker_, &any_overflowed_}) move(*tensor);
  for (auto& entry : progress_) {
    move(entry.second.overflowed);
    if (!entry.second.arrival) move(entry.second.skipped);
  }
}

torch::Tensor GradScaler::scale(const torch::Tensor& loss) {
  if (scale_.device() != loss.device()) to(loss.device());
  unscaled_.clear();
  return loss * scale_;
}

void GradScaler::unscale(Optimizer& optimizer) {
  Progress& progress = progress_[&optimizer];
  if (progress.overflowed.defined()) return;
  const torch::NoGradGuard no_grad;
  std::vector<torch::Tensor> parameters = optim::parameters_of(optimizer);
  const bool shares_gradients = drop_those_with(parameters, unscaled_);
  const auto lists = internal::gradient_lists(parameters);
  for (const auto& list : lists) {
    if (list[0].scalar_type() != torch::kFloat16) continue;
    internal::misconfigured(
        "Cannot unscale float16 gradients: the small ones would vanish again. Keep the ",
        "weights in float32, or choose precision=16-true, or amp_level=O2 with amp_type=apex.");
  }
  // A rank without a loss of its own may not have called `scale` yet.
  if (!lists.empty() && scale_.is_cpu() && !lists[0][0].is_cpu()) to(lists[0][0].device());
  const torch::Tensor inverse = scale_.reciprocal();
  torch::Tensor overflowed = shares_gradients ? any_overflowed_ : torch::Tensor();
  for (const auto& list : lists) {
    torch::Tensor found = torch::zeros({}, scale_.options().device(list[0].device()));
    at::_amp_foreach_non_finite_check_and_unscale_(list, found, inverse.to(found.device()));
    overflowed = either_flag(overflowed, found.to(scale_.device()));
  }
  progress.overflowed = overflowed.defined() ? overflowed : torch::zeros_like(scale_);
  any_overflowed_ = either_flag(any_overflowed_, progress.overflowed);
  for (const torch::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) unscaled_.push_back(parameter.grad());
  }
}

torch::Tensor GradScaler::found_overflow(const Optimizer& optimizer) const {
  const auto found = progress_.find(&optimizer);
  return found != progress_.end() ? found->second.overflowed : torch::Tensor();
}

void GradScaler::set_found_overflow(const Optimizer& optimizer, const torch::Tensor& found) {
  const torch::Tensor flag = found.to(scale_.device()).ne(0).to(torch::kFloat32).reshape({});
  progress_[&optimizer].overflowed = flag;
  any_overflowed_ = either_flag(any_overflowed_, flag);
}

void GradScaler::step(Optimizer& optimizer) {
  if (dynamic_cast<torch::optim::LBFGS*>(&optimizer)) {
    internal::misconfigured("LBFGS cannot train with a scaled float16 loss. Use precision=32 or bf16.");
  }
  unscale(optimizer);
  Progress& progress = progress_[&optimizer];
  progress.arrival.reset();
  progress.skipped = std::exchange(progress.overflowed, torch::Tensor());
  if (auto* fused = dynamic_cast<optim::FusedOptimizer*>(&optimizer)) {
    fused->step_unless(progress.skipped);
    return;
  }
  // Kept on the host, so that step_was_skipped need not read it again.
  progress.skipped = progress.skipped.cpu();
  if (progress.skipped.item<float>() == 0) optimizer.step();
}

void GradScaler::zero_grad(Optimizer& optimizer) {
  optim::clear_gradients(optimizer);
  progress_[&optimizer].overflowed.reset();
}

bool GradScaler::step_was_skipped(const Optimizer& optimizer) const {
  const auto found = progress_.find(&optimizer);
  if (found == progress_.end() || !found->second.skipped.defined()) return false;
  if (found->second.arrival) found->second.arrival->synchronize();
  return found->second.skipped.item<float>() != 0;
}

bool GradScaler::prefetch_step_was_skipped(const Optimizer& optimizer) {
  Progress& progress = progress_[&optimizer];
  if (!progress.skipped.defined() || progress.skipped.is_cpu()) return progress.arrival.has_value();
  const torch::Device device = progress.skipped.device();
  progress.skipped = internal::start_copy_to_host(progress.skipped);
  progress.arrival.emplace(device.type());
  progress.arrival->record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  return true;
}

void GradScaler::update() {
  if (!any_overflowed_.defined()) return;
  at::_amp_update_scale_(scale_, growth_tracker_, any_overflowed_, options_.growth_factor,
                         options_.backoff_factor, options_.growth_interval);
  any_overflowed_.reset();
  unscaled_.clear();
  for (auto& entry : progress_) entry.second.overflowed.reset();
}

double GradScaler::get_scale() const { return scale_.item<double>(); }

State GradScaler::state_dict() const {
  return State::dict({{"scale", get_scale()},
                      {"growth_factor", options_.growth_factor},
                      {"backoff_factor", options_.backoff_factor},
                      {"growth_interval", options_.growth_interval},
                      {"_growth_tracker", growth_tracker_.item<int64_t>()}});
}

void GradScaler::load_state_dict(const State& state) {
  if (state.is_none() || (state.is_dict() && state.size() == 0)) return restart(given_, 0);
  const GradScalerOptions saved = {.backoff_factor = state["backoff_factor"].as_double(),
                                   .growth_factor = state["growth_factor"].as_double(),
                                   .growth_interval = state["growth_interval"].as_int(),
                                   .init_scale = state["scale"].as_double()};
  if (const auto problem = find_bad_scaler_option(saved)) {
    throw CheckpointError(internal::str("The saved gradient scaler is not usable: ", *problem));
  }
  restart(saved, std::clamp<int64_t>(state["_growth_tracker"].as_int(), 0, saved.growth_interval - 1));
}

}  // namespace levin
