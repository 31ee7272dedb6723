#pragma once

#include <levin/plugins/training_type/data_parallel.h>
#include <levin/plugins/training_type/ddp.h>

namespace levin {

/// One process for each node: dp over the node's devices, and ddp between the nodes.
class DDP2Plugin : public DDPPlugin {
 public:
  using DDPPlugin::DDPPlugin;

  std::string name() const override { return "ddp2"; }
  TrainingTypeTraits traits() const override { return {.replicates_module = true, .spans_processes = true}; }

  void connect(const Placement& placement) override;
  void setup(Module& module, Stage stage) override;
  void parameters_changed(Module& module) override;
  void teardown() override;

  bool scatters_batches() const override { return placement().devices.size() > 1; }
  Batch run_step(Module& module, StepKind kind, const Batch& batch, int64_t batch_idx) override;

  int processes_per_node(const std::vector<torch::Device>& /*devices*/) const override { return 1; }

 private:
  DataParallelPlugin within_node_;
};

}  // namespace levin
