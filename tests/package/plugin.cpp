// What host.cpp loads. Its fit uses the parts that outlive a run: the allocator, the loader's
// kernels, and with several ranks their threads.
#include <levin/levin.h>

namespace {

class Line : public levin::Module {
 public:
  torch::Tensor training_step(const levin::Batch& batch, int64_t /*batch_idx*/) override {
    return torch::mse_loss(batch[0] * slope, batch[1]);
  }
  levin::Optimizers configure_optimizers() override { return levin::optim::sgd(parameters(), {.lr = 0.5}); }

  torch::Tensor slope = register_parameter("slope", torch::zeros({1}));
};

class RandomPoints : public levin::Dataset {
 public:
  int64_t size() const override { return 256; }
  levin::Batch get(int64_t /*index*/) const override {
    const torch::Tensor x = torch::rand({1});
    return {x, 3 * x};
  }
};

}  // namespace

extern "C" int train(const char* folder, int ranks) {
  return levin::run_main([&] {
    Line line;
    levin::Trainer trainer(
        {.accelerator = "cpu", .default_root_dir = folder, .devices = ranks, .max_epochs = 2});
    trainer.fit(line, levin::DataLoader(RandomPoints(), {.batch_size = 8, .num_workers = 1}));
    if (trainer.world_size() != ranks) throw std::runtime_error("The ranks did not start.");
    if (std::abs(line.slope.item<double>() - 3) > 0.01) throw std::runtime_error("The slope was not learnt.");
  });
}

extern "C" const void* levin_code() { return reinterpret_cast<const void*>(&levin::seed_everything); }
