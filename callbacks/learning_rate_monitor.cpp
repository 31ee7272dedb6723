#include <levin/callbacks/internal/layers.h>
#include <levin/callbacks/internal/monitoring.h>
#include <levin/callbacks/learning_rate_monitor.h>
#include <levin/core/internal/text.h>
#include <levin/optim/algorithm.h>
#include <levin/optim/optimizers.h>

#include <c10/util/Type.h>

#include <map>
#include <utility>

namespace levin {
namespace {

std::string optimizer_kind(const torch::optim::Optimizer& optimizer) {
  if (const optim::Algorithm* algorithm = optim::algorithm_of(optimizer)) return algorithm->name();
  return internal::short_type_name(c10::demangle(typeid(optimizer).name()));
}

bool changes_at(const Context& context, const torch::optim::Optimizer& optimizer, Interval interval) {
  bool scheduled = false;
  for (const OptimizerConfig& config : context.optimizer_configs()) {
    if (config.optimizer.get() != &optimizer || !config.scheduler) continue;
    if (config.interval == interval) return true;
    scheduled = true;
  }
  return !scheduled;
}

double group_number(const State& group, const char* option) {
  return group.contains(option) ? group[option].as_double() : 0;
}

}  // namespace

void LearningRateMonitor::on_train_start(Context& context) {
  internal::require_logger(context, "LearningRateMonitor");
}

// An epoch starts again when a fit continues inside it, and accumulated batches share a step.
void LearningRateMonitor::on_train_epoch_start(Context& context) {
  if (std::exchange(logged_epoch_, context.current_epoch()) != context.current_epoch())
    log_rates(context, Interval::epoch);
}

void LearningRateMonitor::on_train_batch_start(Context& context, const Batch& /*batch*/,
                                               int64_t /*batch_idx*/) {
  if (context.is_log_step() && std::exchange(logged_step_, context.global_step()) != context.global_step()) {
    log_rates(context, Interval::step);
  }
}

void LearningRateMonitor::log_rates(const Context& context, Interval interval) const {
  if (options_.logging_interval.value_or(interval) != interval) return;
  Metrics values;
  std::map<std::string, int> seen;
  for (const auto& optimizer : context.optimizers()) {
    std::string prefix = "lr-" + optimizer_kind(*optimizer);
    if (const int earlier = seen[prefix]++; earlier > 0) prefix += internal::str("-", earlier);
    if (!options_.logging_interval && !changes_at(context, *optimizer, interval)) continue;
    const auto& groups = optimizer->param_groups();
    for (size_t i = 0; i < groups.size(); ++i) {
      const State group = optim::group_options(*optimizer, i);
      std::string name = prefix;
      if (group.contains("name")) {
        name += "/" + group["name"].as_string();
      } else if (groups.size() > 1) {
        name += internal::str("/pg", i + 1);
      }
      if (values.contains(name)) {
        internal::misconfigured("LearningRateMonitor: two parameter groups would be logged as \"", name,
                                "\". Give them different names.");
      }
      values.set(name, groups[i].options().get_lr());
      if (options_.log_momentum) {
        values.set(name + "-momentum",
                   group.contains("betas") ? group["betas"][0].as_double() : group_number(group, "momentum"));
      }
      if (options_.log_weight_decay) values.set(name + "-weight_decay", group_number(group, "weight_decay"));
    }
  }
  if (!values.empty()) context.logger().log_metrics(values, context.global_step());
}

State LearningRateMonitor::state_dict() const { return State::dict({{"logged_epoch", logged_epoch_}}); }

void LearningRateMonitor::load_state_dict(const State& state) {
  logged_epoch_ = state["logged_epoch"].as_int();
  logged_step_ = -1;
}

void LearningRateMonitor::reset_state() { logged_epoch_ = logged_step_ = -1; }

std::shared_ptr<LearningRateMonitor> learning_rate_monitor(LearningRateMonitorOptions options) {
  return std::make_shared<LearningRateMonitor>(options);
}

}  // namespace levin
