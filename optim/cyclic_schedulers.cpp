// The schedulers whose rate rises as well as falls.
#include <levin/core/internal/text.h>
#include <levin/optim/internal/group_notes.h>
#include <levin/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace levin::optim {
namespace {

bool all_positive(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return value > 0; });
}

class WarmRestarts final : public Schedule {
 public:
  WarmRestarts(const OptimizerPtr& optimizer, CosineAnnealingWarmRestartsOptions options)
      : Schedule("cosine_annealing_warm_restarts", optimizer), o_(options), period_(options.T_0) {}

 private:
  Fields own_fields() override {
    return {{"T_0", &o_.T_0},
            {"T_i", &period_},
            {"T_mult", &o_.T_mult},
            {"eta_min", &o_.eta_min},
            {"T_cur", &position_}};
  }
  void check() const override {
    require(o_.T_0 > 0, "T_0", o_.T_0, "Give 1 or more.");
    require(period_ > 0, "T_i", period_, "Give 1 or more.");
    require(o_.T_mult > 0, "T_mult", o_.T_mult, "Give 1 or more.");
    require(o_.eta_min >= 0, "eta_min", o_.eta_min, "Give 0 or more.");
  }
  void advance() override {
    if (last_epoch_ == 0 || ++position_ < static_cast<double>(period_)) return;
    position_ = std::fmod(position_, static_cast<double>(period_));
    period_ = std::min(period_, std::numeric_limits<int64_t>::max() / o_.T_mult) * o_.T_mult;
  }
  double rate(size_t group, double /*current*/) override {
    const double cosine = std::cos(std::numbers::pi * position_ / static_cast<double>(period_));
    return o_.eta_min + (base_lrs_[group] - o_.eta_min) * (1 + cosine) / 2;
  }

  CosineAnnealingWarmRestartsOptions o_;
  int64_t period_;
  /// Python's may be stepped by fractions.
  double position_ = 0;
};

class CyclicLR final : public Schedule {
 public:
  CyclicLR(const OptimizerPtr& optimizer, CyclicLROptions options)
      : Schedule("cyclic_lr", optimizer), o_(std::move(options)) {
    const int64_t down = o_.step_size_down.value_or(o_.step_size_up);
    require(o_.step_size_up > 0, "step_size_up", o_.step_size_up, "Give 1 or more.");
    require(down >= 0, "step_size_down", down, "Give 0 or more.");
    total_size_ = static_cast<double>(o_.step_size_up) + static_cast<double>(down);
    step_ratio_ = static_cast<double>(o_.step_size_up) / total_size_;
    base_lrs_ = per_group("base_lrs", o_.base_lrs, o_.base_lr);
    o_.max_lrs = per_group("max_lrs", o_.max_lrs, o_.max_lr);
    base_momentums_.assign(group_count(), o_.base_momentum);
    max_momentums_.assign(group_count(), o_.max_momentum);
    if (!o_.scale_fn) o_.scale_mode = o_.mode == "exp_range" ? "iterations" : "cycle";
  }

 private:
  Fields own_fields() override {
    return {{"max_lrs", &o_.max_lrs},
            {"total_size", &total_size_},
            {"step_ratio", &step_ratio_},
            {"mode", &o_.mode},
            {"gamma", &o_.gamma},
            {"scale_mode", &o_.scale_mode},
            {"cycle_momentum", &o_.cycle_momentum},
            {"base_momentums", &base_momentums_, Field::Role::optional},
            {"max_momentums", &max_momentums_, Field::Role::optional},
            {"_scale_fn_custom", &function_state_, Field::Role::optional}};
  }
  void check() const override {
    require(all_positive(o_.max_lrs) && o_.max_lrs.size() >= base_lrs_.size(), "max_lr", State(o_.max_lrs),
            "Give a rate above 0.");
    require(std::ranges::all_of(base_lrs_, [](double lr) { return lr >= 0; }), "base_lr", State(base_lrs_),
            "Give 0 or more.");
    require(total_size_ > 0 && step_ratio_ > 0, "total_size", total_size_, "A cycle must rise first.");
    require(o_.scale_fn || o_.mode == "triangular" || o_.mode == "triangular2" || o_.mode == "exp_range",
            "mode", o_.mode, "Choose triangular, triangular2 or exp_range.");
    require(o_.scale_mode == "cycle" || o_.scale_mode == "iterations", "scale_mode", o_.scale_mode,
            "Choose cycle or iterations.");
    require(!base_momentums_.empty() && !max_momentums_.empty(), "max_momentums", "[]",
            "Give one for each group.");
    if (o_.cycle_momentum) require_momentum();
  }
  void prepare() override {
    for (size_t g = 0; g < group_count(); ++g) {
      group_options(g).set_lr(base_lrs_[g]);
      if (!o_.cycle_momentum) continue;
      notes(g)["max_momentum"] = o_.max_momentum;
      notes(g)["base_momentum"] = o_.base_momentum;
    }
  }
  void adopt(size_t group, double ratio) override {
    o_.max_lrs.resize(group + 1, ratio * o_.max_lrs.at(0));
    base_momentums_.resize(group + 1, double{base_momentums_[0]});
    max_momentums_.resize(group + 1, double{max_momentums_[0]});
  }
  double height_scale(double cycle) const {
    const double count = o_.scale_mode == "cycle" ? cycle : static_cast<double>(last_epoch_);
    if (o_.scale_fn) return o_.scale_fn(count);
    if (o_.mode == "triangular2") return 1 / std::pow(2.0, count - 1);
    return o_.mode == "exp_range" ? std::pow(o_.gamma, count) : 1;
  }
  double rate(size_t group, double /*current*/) override {
    const double progress = 1 + static_cast<double>(last_epoch_) / total_size_;
    const double cycle = std::floor(progress);
    const double within = progress - cycle;
    const double height = within <= step_ratio_ ? within / step_ratio_ : (within - 1) / (step_ratio_ - 1);
    const double scale = height_scale(cycle);
    if (o_.cycle_momentum) {
      const double top = max_momentums_.at(group);
      set_momentum(group, top - (top - base_momentums_.at(group)) * height * scale);
    }
    return base_lrs_[group] + (o_.max_lrs.at(group) - base_lrs_[group]) * height * scale;
  }

  CyclicLROptions o_;
  double total_size_ = 0;
  double step_ratio_ = 0;
  std::vector<double> base_momentums_;
  std::vector<double> max_momentums_;
  /// Python's load needs this key, where it keeps the attributes of a callable object.
  State function_state_;
};

class OneCycleLR final : public Schedule {
 public:
  OneCycleLR(const OptimizerPtr& optimizer, OneCycleLROptions options)
      : Schedule("one_cycle_lr", optimizer), o_(std::move(options)) {
    o_.max_lrs = per_group("max_lrs", o_.max_lrs, o_.max_lr);
    require(all_positive(o_.max_lrs), "max_lr", State(o_.max_lrs), "Give a rate above 0.");
    require(o_.pct_start >= 0 && o_.pct_start <= 1, "pct_start", o_.pct_start, "Give a share from 0 to 1.");
    require(o_.div_factor > 0, "div_factor", o_.div_factor, "Give more than 0.");
    require(o_.final_div_factor > 0, "final_div_factor", o_.final_div_factor, "Give more than 0.");
    const auto total = static_cast<double>(o_.total_steps);
    add_phase(o_.pct_start * total - 1, "initial_lr", "max_lr", "max_momentum", "base_momentum");
    if (o_.three_phase) {
      add_phase(2 * o_.pct_start * total - 2, "max_lr", "initial_lr", "base_momentum", "max_momentum");
      add_phase(total - 1, "initial_lr", "min_lr", "max_momentum", "max_momentum");
    } else {
      add_phase(total - 1, "max_lr", "min_lr", "base_momentum", "max_momentum");
    }
  }

 private:
  // A phase runs between two of a group's notes, which it holds by name.
  void add_phase(double end_step, const char* start_lr, const char* end_lr, const char* start_momentum,
                 const char* end_momentum) {
    phases_.push_back(State::dict({{"end_step", end_step},
                                   {"start_lr", start_lr},
                                   {"end_lr", end_lr},
                                   {"start_momentum", start_momentum},
                                   {"end_momentum", end_momentum}}));
  }
  Fields own_fields() override {
    return {{"total_steps", &o_.total_steps},
            {"_schedule_phases", &phases_},
            {"_anneal_func_type", &o_.anneal_strategy, Field::Role::optional},
            {"cycle_momentum", &o_.cycle_momentum}};
  }
  void check() const override {
    require(o_.total_steps > 0, "total_steps", o_.total_steps,
            "Give 1 or more, such as context().estimated_stepping_batches().");
    require(o_.anneal_strategy == "cos" || o_.anneal_strategy == "linear", "anneal_strategy",
            o_.anneal_strategy, "Choose cos or linear.");
    require(phases_.is_sequence() && phases_.size() > 0, "_schedule_phases", phases_,
            "Give a list of phases.");
    for (const State& phase : phases_.values()) {
      require(phase["end_step"].is_number(), "end_step", phase["end_step"], "Give a number.");
      for (const char* key : {"start_lr", "end_lr", "start_momentum", "end_momentum"}) {
        require(std::ranges::count(internal::GroupNotes::kKeys, phase[key].as_string()) == 1, key, phase[key],
                "Name one of a group's rates or momentums.");
      }
    }
    if (o_.cycle_momentum) require_momentum();
  }
  void prepare() override {
    for (size_t g = 0; g < group_count(); ++g) {
      notes(g)["max_lr"] = o_.max_lrs[g];
      notes(g)["initial_lr"] = o_.max_lrs[g] / o_.div_factor;
      notes(g)["min_lr"] = o_.max_lrs[g] / o_.div_factor / o_.final_div_factor;
      if (!o_.cycle_momentum) continue;
      notes(g)["max_momentum"] = o_.max_momentum;
      notes(g)["base_momentum"] = o_.base_momentum;
    }
  }
  void adopt(size_t group, double ratio) override {
    const auto first = notes(0);
    for (const auto& [key, value] : first) notes(group)[key] = key.ends_with("_lr") ? ratio * value : value;
  }
  void advance() override {
    if (last_epoch_ <= o_.total_steps) return;
    internal::misconfigured(
        "one_cycle_lr was stepped ", last_epoch_, " times, but has total_steps=", o_.total_steps,
        ". Give it context().estimated_stepping_batches(), or end the fit sooner. A resumed ",
        "run keeps the total_steps of its checkpoint.");
  }
  double rate(size_t group, double /*current*/) override {
    const auto step = static_cast<double>(last_epoch_);
    double start = 0;
    auto phase = phases_.values().begin();
    while (phase + 1 != phases_.values().end() && step > (*phase)["end_step"].as_double()) {
      start = (*phase++)["end_step"].as_double();
    }
    const double length = (*phase)["end_step"].as_double() - start;
    const double share = length != 0 ? (step - start) / length : 1;
    const auto anneal = [&](const char* from_key, const char* to_key) {
      const double from = notes(group).at((*phase)[from_key].as_string());
      const double to = notes(group).at((*phase)[to_key].as_string());
      if (o_.anneal_strategy == "linear") return (to - from) * share + from;
      return to + (from - to) / 2 * (std::cos(std::numbers::pi * share) + 1);
    };
    if (o_.cycle_momentum) set_momentum(group, anneal("start_momentum", "end_momentum"));
    return anneal("start_lr", "end_lr");
  }

  OneCycleLROptions o_;
  State phases_;
};

}  // namespace

SchedulerPtr cosine_annealing_warm_restarts(OptimizerPtr optimizer,
                                            CosineAnnealingWarmRestartsOptions options) {
  return make_schedule<WarmRestarts>(optimizer, options);
}

SchedulerPtr cyclic_lr(OptimizerPtr optimizer, CyclicLROptions options) {
  return make_schedule<CyclicLR>(optimizer, std::move(options));
}

SchedulerPtr one_cycle_lr(OptimizerPtr optimizer, OneCycleLROptions options) {
  return make_schedule<OneCycleLR>(optimizer, std::move(options));
}

}  // namespace levin::optim
