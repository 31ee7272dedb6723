#include <levin/callbacks/internal/monitoring.h>
#include <levin/callbacks/throughput_monitor.h>
#include <levin/core/internal/saved_count.h>
#include <levin/core/internal/text.h>
#include <levin/core/module.h>

#include <cmath>
#include <utility>

namespace levin {

ThroughputMonitor::ThroughputMonitor(ThroughputMonitorOptions options) : options_(std::move(options)) {
  const auto check = [](const char* name, std::optional<double> flops) {
    if (!flops || (std::isfinite(*flops) && *flops > 0)) return;
    internal::misconfigured("ThroughputMonitor: ", name, "=", *flops, " must be more than 0.");
  };
  check("available_flops", options_.available_flops);
  check("flops_per_batch", options_.flops_per_batch);
}

double ThroughputMonitor::lap() {
  const auto now = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(now - std::exchange(lap_start_, now)).count();
}

void ThroughputMonitor::count(Totals& totals, const Batch& batch) {
  totals.time += lap();
  const std::optional<int64_t> samples =
      options_.batch_size_fn ? options_.batch_size_fn(batch) : batch.batch_size();
  if (!samples) {
    internal::misconfigured("ThroughputMonitor cannot tell the size of the batch ", batch.describe(),
                            ". Set batch_size_fn.");
  }
  ++totals.batches;
  totals.samples += *samples;
  if (options_.length_fn) totals.lengths += options_.length_fn(batch);
}

void ThroughputMonitor::report(const Context& context, const std::string& stage, const Totals& from,
                               const Totals& to) const {
  Metrics values = {{stage + "/time", to.time},
                    {stage + "/batches", static_cast<double>(to.batches)},
                    {stage + "/samples", static_cast<double>(to.samples)}};
  const double seconds = to.time - from.time;
  const auto set_rate = [&](const char* name, double amount) {
    if (seconds <= 0) return;
    values.set(internal::str(stage, "/device/", name), amount / seconds);
    if (context.world_size() > 1)
      values.set(internal::str(stage, "/", name), amount / seconds * context.world_size());
  };
  const auto batches = static_cast<double>(to.batches - from.batches);
  set_rate("batches_per_sec", batches);
  set_rate("samples_per_sec", static_cast<double>(to.samples - from.samples));
  if (options_.length_fn) {
    values.set(stage + "/lengths", static_cast<double>(to.lengths));
    set_rate("items_per_sec", static_cast<double>(to.lengths - from.lengths));
  }
  if (options_.flops_per_batch && stage == "train" && seconds > 0) {
    const double flops = batches * *options_.flops_per_batch;
    set_rate("flops_per_sec", flops);
    if (options_.available_flops) values.set("train/device/mfu", flops / seconds / *options_.available_flops);
  }
  context.logger().log_metrics(values, context.logger_step());
}

void ThroughputMonitor::on_train_start(Context& context) {
  internal::require_logger(context, "ThroughputMonitor");
  training_reported_ = training_;
  lap();
}

void ThroughputMonitor::on_train_batch_end(Context& context, const torch::Tensor& loss, const Batch& batch,
                                           int64_t /*batch_idx*/) {
  // Without a loss, the batch was skipped, or this rank's data has run out.
  if (loss.defined() || !context.module().automatic_optimization) count(training_, batch);
  if (context.is_log_step() && context.optimizer_stepped()) {
    report(context, "train", std::exchange(training_reported_, training_), training_);
  }
}

void ThroughputMonitor::start_evaluation() {
  evaluation_ = {};
  lap();
}

void ThroughputMonitor::end_evaluation(const Context& context, const char* stage) {
  evaluation_.time += lap();
  if (!context.sanity_checking()) report(context, stage, {}, evaluation_);
}

void ThroughputMonitor::on_validation_start(Context& /*context*/) { start_evaluation(); }
void ThroughputMonitor::on_validation_batch_end(Context& /*context*/, const Batch& batch,
                                                int64_t /*batch_idx*/) {
  count(evaluation_, batch);
}
void ThroughputMonitor::on_validation_end(Context& context) { end_evaluation(context, "validate"); }

void ThroughputMonitor::on_test_start(Context& /*context*/) { start_evaluation(); }
void ThroughputMonitor::on_test_batch_end(Context& /*context*/, const Batch& batch, int64_t /*batch_idx*/) {
  count(evaluation_, batch);
}
void ThroughputMonitor::on_test_end(Context& context) { end_evaluation(context, "test"); }

void ThroughputMonitor::on_predict_start(Context& /*context*/) { start_evaluation(); }
void ThroughputMonitor::on_predict_batch_end(Context& /*context*/, const Batch& /*prediction*/,
                                             const Batch& batch, int64_t /*batch_idx*/) {
  count(evaluation_, batch);
}
void ThroughputMonitor::on_predict_end(Context& context) { end_evaluation(context, "predict"); }

State ThroughputMonitor::state_dict() const {
  return State::dict({{"time", training_.time},
                      {"batches", training_.batches},
                      {"samples", training_.samples},
                      {"lengths", training_.lengths}});
}

void ThroughputMonitor::load_state_dict(const State& state) {
  training_ = {.time = state["time"].as_double(),
               .batches = internal::saved_count(state["batches"]),
               .samples = internal::saved_count(state["samples"]),
               .lengths = internal::saved_count(state["lengths"])};
}

void ThroughputMonitor::reset_state() { training_ = {}; }

std::shared_ptr<ThroughputMonitor> throughput_monitor(ThroughputMonitorOptions options) {
  return std::make_shared<ThroughputMonitor>(std::move(options));
}

}  // namespace levin
