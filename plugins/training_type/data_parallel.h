#pragma once

#include <levin/plugins/training_type/training_type_plugin.h>

#include <memory>

namespace levin {

/// dp: one process splits each batch over its devices. The module itself takes the first share, and
/// copies from `Module::replicate` take the others. Hooks run on the module alone.
class DataParallelPlugin : public TrainingTypePlugin {
 public:
  DataParallelPlugin();
  ~DataParallelPlugin() override;

  std::string name() const override { return "dp"; }
  TrainingTypeTraits traits() const override { return {.replicates_module = true, .spans_processes = false}; }
  void setup(Module& module, Stage stage) override;
  void teardown() override;
  bool scatters_batches() const override { return true; }
  /// The loss, the logged values and the prediction are those of the whole batch, on the root device.
  Batch run_step(Module& module, StepKind kind, const Batch& batch, int64_t batch_idx) override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace levin
