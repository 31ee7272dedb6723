#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/io/internal/atomic_file.h>
#include <levin/trainer/tuner/internal/curve_svg.h>
#include <levin/trainer/tuner/internal/trial.h>
#include <levin/trainer/tuner/lr_finder.h>

#include <cmath>
#include <limits>

namespace levin {
namespace {

constexpr double kLossSmoothing = 0.98;

void check_sweep(const LRFindOptions& options) {
  using internal::misconfigured;
  if (options.mode != "exponential" && options.mode != "linear") {
    misconfigured("lr_find: mode=\"", options.mode, "\" must be \"exponential\" or \"linear\".");
  }
  if (!(options.min_lr > 0 && options.min_lr < options.max_lr && std::isfinite(options.max_lr))) {
    misconfigured("lr_find: min_lr=", options.min_lr, " must be above 0 and below max_lr=", options.max_lr,
                  ".");
  }
  if (options.num_training < 2)
    misconfigured("lr_find: num_training=", options.num_training, " must be at least 2.");
  if (!(options.early_stop_threshold.value_or(2) > 1)) {
    misconfigured("lr_find: early_stop_threshold=", *options.early_stop_threshold,
                  " must be above 1, or unset.");
  }
}

class RateSweep final : public internal::TrialCallback {
 public:
  explicit RateSweep(LRFindOptions options) : options_(std::move(options)) {
    result.log_scale = options_.mode == "exponential";
  }

  void on_train_start(Context& context) override {
    if (context.optimizers().size() == 1) return;
    internal::misconfigured("lr_find needs one optimizer, but configure_optimizers returned ",
                            context.optimizers().size(), ".");
  }

  void on_train_batch_start(Context& context, const Batch& /*batch*/, int64_t /*batch_idx*/) override {
    const double share =
        static_cast<double>(context.global_step()) / static_cast<double>(options_.num_training - 1);
    rate_ = result.log_scale ? options_.min_lr * std::pow(options_.max_lr / options_.min_lr, share)
                             : std::lerp(options_.min_lr, options_.max_lr, share);
    for (auto& group : context.optimizers().front()->param_groups()) group.options().set_lr(rate_);
  }

  void on_train_batch_end(Context& context, const torch::Tensor& loss, const Batch& /*batch*/,
                          int64_t /*batch_idx*/) override {
    if (loss.defined()) window_ += torch::tensor({loss.item<double>(), 1.0}, torch::kDouble);
    // Ranks hear of a stop a step late.
    if (!context.optimizer_stepped() || diverged_) return;
    const torch::Tensor total = context.all_reduce(window_, ReduceOp::sum);
    if (total[1].item<double>() > 0) record(total[0].item<double>() / total[1].item<double>());
    window_.zero_();
    if (diverged_) context.request_stop();
  }

  LRFindResult result;

 private:
  void record(double loss) {
    average_ = kLossSmoothing * average_ + (1 - kLossSmoothing) * loss;
    const double smoothed =
        average_ / (1 - std::pow(kLossSmoothing, static_cast<double>(result.lr.size() + 1)));
    result.lr.push_back(rate_);
    result.loss.push_back(smoothed);
    best_ = std::min(best_, smoothed);
    // The first loss gives a scale where the best has none, being zero or below.
    const double scale = best_ > 0 ? best_ : std::max(-best_, std::abs(result.loss.front()));
    diverged_ = !std::isfinite(smoothed) || (options_.early_stop_threshold &&
                                             smoothed - best_ > (*options_.early_stop_threshold - 1) * scale);
  }

  LRFindOptions options_;
  /// The sum and the count of this step's losses.
  torch::Tensor window_ = torch::zeros({2}, torch::kDouble);
  double rate_ = 0;
  double average_ = 0;
  double best_ = std::numeric_limits<double>::infinity();
  bool diverged_ = false;
};

template <class Data>
LRFindResult sweep_rates(const TrainerOptions& trainer_options, Module& module, Data& data,
                         const LRFindOptions& options) {
  check_sweep(options);
  const auto sweep = std::make_shared<RateSweep>(options);
  Trainer trainer(internal::trial_options(trainer_options, options.num_training));
  internal::run_trial(trainer, module, data, sweep);
  if (sweep->result.lr.empty()) internal::misconfigured("lr_find needs training_step to return its loss.");
  const std::optional<double> rate = sweep->result.suggestion();
  rank_zero_info(
      internal::str("lr_find: ", sweep->result.lr.size(), " steps. ",
                    rate ? internal::str("Suggested learning rate: ", *rate)
                         : "No suggestion: the loss did not fall. Try another range, or more steps."));
  return sweep->result;
}

}  // namespace

std::optional<double> LRFindResult::suggestion(size_t skip_begin, size_t skip_end) const {
  const size_t count = std::min(lr.size(), loss.size());
  std::optional<double> best;
  double steepest = 0;
  // The steps are evenly spaced on the plot's axis, so a difference of neighbours is the slope there.
  for (size_t i = std::max<size_t>(skip_begin, 1); i < count - std::min(count, std::max<size_t>(skip_end, 1));
       ++i) {
    const double slope = loss[i + 1] - loss[i - 1];
    if (!std::isfinite(slope) || slope >= steepest) continue;
    steepest = slope;
    best = lr[i];
  }
  return best;
}

void LRFindResult::plot(const std::filesystem::path& path) const {
  internal::Curve curve = {.x_label = "Learning rate", .y_label = "Loss", .log_x = log_scale};
  const std::optional<double> suggested = suggestion();
  for (size_t i = 0; i < std::min(lr.size(), loss.size()); ++i) {
    if (!std::isfinite(loss[i])) continue;
    if (lr[i] == suggested) curve.marked = curve.points.size();
    curve.points.emplace_back(lr[i], loss[i]);
  }
  try {
    // Every rank may write it at once.
    internal::AtomicFile file(path);
    file.append(internal::curve_svg(curve));
    file.commit();
  } catch (const std::exception& error) {
    throw std::runtime_error(
        internal::str("Cannot write the plot ", path.string(), ": ", internal::message_of(error)));
  }
}

LRFindResult lr_find(const TrainerOptions& trainer_options, Module& module, const DataLoader& train,
                     const LRFindOptions& options) {
  return sweep_rates(trainer_options, module, train, options);
}

LRFindResult lr_find(const TrainerOptions& trainer_options, Module& module, DataModule& data,
                     const LRFindOptions& options) {
  return sweep_rates(trainer_options, module, data, options);
}

}  // namespace levin
