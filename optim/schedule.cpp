#include <levin/core/internal/saved_count.h>
#include <levin/core/internal/text.h>
#include <levin/optim/internal/group_notes.h>
#include <levin/optim/schedule.h>

#include <cmath>

namespace levin::optim {

using internal::misconfigured;
using internal::str;

Scheduler::Scheduler(std::string name, OptimizerPtr optimizer)
    : name_(std::move(name)), optimizer_(std::move(optimizer)) {
  if (!optimizer_) misconfigured(name_, " got a null optimizer. Make the optimizer first.");
  if (group_count() == 0) misconfigured(name_, " got an optimizer without parameter groups. Add one first.");
  notes_ = internal::GroupNotes::attach(optimizer_);
}

State Scheduler::state_dict() const { return fields_to_dict(const_cast<Scheduler*>(this)->fields()); }

void Scheduler::load_state_dict(const State& state) {
  const State before = fields_to_dict(fields());
  // These mark the schedulers whose keys include all of exponential_lr's.
  for (const char* key : {"step_size", "milestones", "max_lrs"}) {
    if (state.contains(key) && !before.contains(key)) {
      throw CheckpointError(str("The saved state has '", key, "', so it is not that of ", name_, "."));
    }
  }
  try {
    for (const char* key : {"last_epoch", "_step_count", "num_bad_epochs", "cooldown_counter"}) {
      if (const State* counter = state.find(key)) internal::saved_count(*counter, /*least=*/-1);
    }
    load_fields(fields(), state, name_);
    check();
  } catch (const std::exception& error) {
    load_fields(fields(), before, name_);
    throw CheckpointError(str("Cannot load the learning-rate schedule. ", internal::message_of(error)));
  }
}

void Scheduler::require(bool condition, std::string_view option, const State& value,
                        std::string_view remedy) const {
  if (condition) return;
  misconfigured(name_, ": ", option, "=", value.is_string() ? value.as_string() : str(value),
                " is not valid. ", remedy);
}

std::vector<double> Scheduler::per_group(std::string_view option, std::vector<double> each,
                                         double all) const {
  if (each.empty()) each.assign(group_count(), all);
  require(each.size() == group_count(), option, State(each),
          str("Give one value for each of the ", group_count(), " parameter groups."));
  return each;
}

std::vector<double> Scheduler::current_rates() const {
  std::vector<double> rates(group_count());
  for (size_t g = 0; g < rates.size(); ++g) rates[g] = group_options(g).get_lr();
  return rates;
}

std::map<std::string, double>& Scheduler::notes(size_t group) const { return notes_->of(group); }

void Scheduler::restart(bool /*is_first*/) {
  for (size_t g = 0; g < group_count(); ++g) {
    if (notes(g).contains("initial_lr")) group_options(g).set_lr(notes(g)["initial_lr"]);
  }
}

Fields Schedule::fields() {
  Fields all = own_fields();
  all.insert(all.end(), {{"base_lrs", &base_lrs_},
                         {"last_epoch", &last_epoch_},
                         {"_step_count", &step_count_, Field::Role::optional},
                         {"_last_lr", &last_lr_, Field::Role::optional}});
  return all;
}

void Schedule::begin() {
  check();
  prepare();
  const bool has_own_rates = !base_lrs_.empty();
  for (size_t g = 0; g < group_count(); ++g) {
    const double initial = notes(g).try_emplace("initial_lr", group_options(g).get_lr()).first->second;
    if (!has_own_rates) base_lrs_.push_back(initial);
  }
  begun_ = true;
  step();
}

void Schedule::step() {
  go_to(last_epoch_ + 1);
  ++step_count_;
}

void Schedule::restart(bool is_first) {
  Scheduler::restart(is_first);
  for (size_t g = 0; !is_first && g < std::min(group_count(), base_lrs_.size()); ++g)
    group_options(g).set_lr(base_lrs_[g]);
  go_to(0);
}

void Schedule::go_to(int64_t epoch) {
  if (!begun_) misconfigured(name_, " has not begun. Make it with optim::make_schedule.");
  std::vector<double> rates = current_rates();
  for (size_t g = base_lrs_.size(); g < rates.size(); ++g) {
    const double ratio = rates[0] > 0 ? rates[g] / rates[0] : 1;
    adopt(g, ratio);
    base_lrs_.push_back(
        notes(g).try_emplace("initial_lr", g > 0 ? ratio * base_lrs_[0] : rates[0]).first->second);
  }
  const int64_t previous = std::exchange(last_epoch_, epoch);
  try {
    advance();
    for (size_t g = 0; g < rates.size(); ++g) {
      rates[g] = rate(g, rates[g]);
      if (!std::isfinite(rates[g]))
        misconfigured(name_, " gave the rate ", rates[g], " at step ", epoch, ".");
    }
  } catch (...) {
    last_epoch_ = previous;
    throw;
  }
  for (size_t g = 0; g < rates.size(); ++g) group_options(g).set_lr(rates[g]);
  last_lr_ = std::move(rates);
}

void Schedule::require_momentum() const {
  const Fields options = fields_of(group_options(0));
  require(find_variable<Betas>(options, "betas") || find_variable<double>(options, "momentum"),
          "cycle_momentum", "true", "This optimizer has neither a momentum nor betas, so set it to false.");
}

void Schedule::set_momentum(size_t group, double value) const {
  const Fields options = fields_of(group_options(group));
  if (auto* betas = find_variable<Betas>(options, "betas")) std::get<0>(*betas) = value;
  if (auto* momentum = find_variable<double>(options, "momentum")) *momentum = value;
}

}  // namespace levin::optim
