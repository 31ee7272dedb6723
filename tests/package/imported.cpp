// Takes the place of the starter's main.cpp, and trains the network in net.pt2 that export_network.py writes.
#include <levin/levin.h>

namespace {

struct ImportedClassifier : levin::Module {
  torch::Tensor training_step(const levin::Batch& batch, int64_t /*batch_idx*/) override {
    return torch::cross_entropy_loss(net->forward(batch[0]).tensor(), batch[1]);
  }

  levin::Optimizers configure_optimizers() override {
    return levin::optim::adamw(parameters(), {.lr = 0.02});
  }

  std::shared_ptr<levin::ImportedModule> net = register_module("net", levin::import_module("net.pt2"));
};

torch::Tensor is_outside_circle(const torch::Tensor& points) {
  return points.square().sum(1).gt(1).to(torch::kInt64);
}

}  // namespace

int main(int argc, char** argv) {
  return levin::run_main([&] {
    levin::seed_everything(0);
    const torch::Tensor seen = torch::randn({4096, 2});
    const torch::Tensor unseen = torch::randn({1024, 2});
    const levin::DataLoader data(levin::TensorDataset({seen, is_outside_circle(seen)}),
                                 {.batch_size = 64, .shuffle = true});
    ImportedClassifier model;
    levin::Trainer trainer(levin::parse_args(argc, argv, {.max_epochs = 5}));
    trainer.fit(model, data);

    const torch::Tensor correct = model.net->forward(unseen).tensor().argmax(1).eq(is_outside_circle(unseen));
    const levin::CompileReport report = trainer.compile_report();
    levin::rank_zero_print(c10::str("accuracy ", correct.to(torch::kFloat).mean().item<double>(), ", ranks ",
                                    trainer.world_size(), ", engine ", report.engine, ", eager steps ",
                                    report.eager_steps));
  });
}
