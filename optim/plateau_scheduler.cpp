#include <levin/core/internal/text.h>
#include <levin/optim/schedule.h>

#include <limits>

namespace levin::optim {
namespace {

class ReduceLROnPlateau final : public Scheduler {
 public:
  ReduceLROnPlateau(OptimizerPtr optimizer, ReduceLROnPlateauOptions options)
      : Scheduler("reduce_lr_on_plateau", std::move(optimizer)), o_(std::move(options)) {
    if (o_.min_lrs.empty()) default_min_lr_ = o_.min_lr;
    o_.min_lrs = per_group("min_lrs", o_.min_lrs, o_.min_lr);
    check();
    best_ = (o_.mode == "min" ? 1 : -1) * std::numeric_limits<double>::infinity();
    last_lr_ = current_rates();
  }

  bool needs_metric() const override { return true; }

  void step() override {
    internal::misconfigured(name_, " needs a value to watch. Set OptimizerConfig::monitor to a logged name, ",
                            "or call step_with_metric.");
  }

  void step_with_metric(double metric) override {
    ++last_epoch_;
    ++bad_epochs_;
    if (improves(metric)) {
      best_ = metric;
      bad_epochs_ = 0;
    }
    if (cooldown_left_ > 0) {
      --cooldown_left_;
      bad_epochs_ = 0;
    }
    if (bad_epochs_ > o_.patience) {
      reduce();
      cooldown_left_ = o_.cooldown;
      bad_epochs_ = 0;
    }
    last_lr_ = current_rates();
  }

 private:
  bool improves(double metric) const {
    const bool relative = o_.threshold_mode == "rel";
    if (o_.mode == "min") return metric < (relative ? best_ * (1 - o_.threshold) : best_ - o_.threshold);
    return metric > (relative ? best_ * (1 + o_.threshold) : best_ + o_.threshold);
  }

  void reduce() {
    o_.min_lrs.resize(group_count(), default_min_lr_.value_or(0));
    for (size_t g = 0; g < group_count(); ++g) {
      const double rate = group_options(g).get_lr();
      const double lower = std::max(rate * o_.factor, o_.min_lrs[g]);
      if (rate - lower > o_.eps) group_options(g).set_lr(lower);
    }
  }

  Fields fields() override {
    constexpr auto kOptional = Field::Role::optional;
    return {{"factor", &o_.factor},
            {"default_min_lr", &default_min_lr_, kOptional},
            {"min_lrs", &o_.min_lrs},
            {"patience", &o_.patience},
            {"cooldown", &o_.cooldown},
            {"eps", &o_.eps},
            {"last_epoch", &last_epoch_},
            {"_last_lr", &last_lr_, kOptional},
            {"mode", &o_.mode},
            {"threshold", &o_.threshold},
            {"threshold_mode", &o_.threshold_mode},
            {"best", &best_},
            {"cooldown_counter", &cooldown_left_},
            {"num_bad_epochs", &bad_epochs_}};
  }

  void check() const final {
    require(o_.factor >= 0 && o_.factor < 1, "factor", o_.factor, "Give 0 or more, and less than 1.");
    require(o_.patience >= 0, "patience", o_.patience, "Give 0 or more.");
    require(o_.mode == "min" || o_.mode == "max", "mode", o_.mode, "Choose min or max.");
    require(o_.threshold_mode == "rel" || o_.threshold_mode == "abs", "threshold_mode", o_.threshold_mode,
            "Choose rel or abs.");
  }

  ReduceLROnPlateauOptions o_;
  std::optional<double> default_min_lr_;
  std::vector<double> last_lr_;
  double best_ = 0;
  int64_t last_epoch_ = 0;
  int64_t bad_epochs_ = 0;
  int64_t cooldown_left_ = 0;
};

}  // namespace

SchedulerPtr reduce_lr_on_plateau(OptimizerPtr optimizer, ReduceLROnPlateauOptions options) {
  return std::make_shared<ReduceLROnPlateau>(std::move(optimizer), std::move(options));
}

}  // namespace levin::optim
