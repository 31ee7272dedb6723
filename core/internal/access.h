#pragma once

#include <levin/core/internal/log_sink.h>
#include <levin/core/internal/run_state.h>
#include <levin/core/module.h>

#include <memory>

namespace levin::internal {

/// The library's own way to the private parts of Context, Module and Metric.
struct Access {
  static std::unique_ptr<Context> make_context(RunState& run, LogSink& sink, torch::Device device,
                                               std::mutex* turn = nullptr) {
    return std::unique_ptr<Context>(new Context(run, sink, device, turn));
  }

  static RunState& run(const Context& context) { return context.run_; }
  static LogSink& sink(const Context& context) { return context.sink_; }

  /// The module's context, which is null outside a run.
  static Context*& context_of(Module& module) { return module.context_; }
  /// Expires with the module.
  static std::weak_ptr<const void> identity(const Module& module) { return module.identity_; }

  static bool overrides_batch_end(const Module& module) { return module.overrides_batch_end_; }

  static std::vector<State>& earlier_parts(Metric& metric) { return metric.earlier_parts_; }
};

}  // namespace levin::internal
