#include <levin/callbacks/device_stats_monitor.h>
#include <levin/callbacks/internal/monitoring.h>
#include <levin/core/internal/text.h>

namespace levin {

void DeviceStatsMonitor::on_train_start(Context& context) {
  internal::require_logger(context, "DeviceStatsMonitor");
}

void DeviceStatsMonitor::on_train_batch_end(Context& context, const torch::Tensor& /*loss*/,
                                            const Batch& /*batch*/, int64_t /*batch_idx*/) {
  if (context.is_log_step() && context.optimizer_stepped()) log_stats(context, "on_train_batch_end");
}

void DeviceStatsMonitor::on_validation_end(Context& context) {
  if (!context.sanity_checking()) log_stats(context, "on_validation_end");
}

void DeviceStatsMonitor::on_test_end(Context& context) { log_stats(context, "on_test_end"); }
void DeviceStatsMonitor::on_predict_end(Context& context) { log_stats(context, "on_predict_end"); }

void DeviceStatsMonitor::log_stats(const Context& context, const char* hook) const {
  if (!context.is_global_zero()) return;
  Metrics values;
  for (const auto& [name, value] : context.device_stats())
    values.set(internal::str(options_.prefix, ".", hook, "/", name), value);
  if (!values.empty()) context.logger().log_metrics(values, context.logger_step());
}

std::shared_ptr<DeviceStatsMonitor> device_stats_monitor(DeviceStatsMonitorOptions options) {
  return std::make_shared<DeviceStatsMonitor>(std::move(options));
}

}  // namespace levin
