#include <levin/accelerators/accelerator.h>
#include <levin/accelerators/registry.h>
#include <levin/data/collate.h>
#include <levin/data/data_loader.h>
#include <levin/data/tensor_dataset.h>
#include <levin/plugins/environments/local_environment.h>
#include <levin/trainer/accelerator_connector.h>
#include <levin/trainer/internal/process/process_settings.h>
#include <levin/trainer/trainer_options.h>

#include "support/checks.h"
#include "support/environment.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/anomaly_mode.h>

namespace levin::testing {
namespace {

using internal::ProcessSettings;

std::string variable_or_unset(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "unset";
}

}  // namespace

TEST_CASE("process settings apply for a run and are put back") {
  const ScopedVariable workspace("CUBLAS_WORKSPACE_CONFIG", nullptr);
  const ScopedVariable fusion("HOROVOD_FUSION_THRESHOLD", "64");
  at::Context& torch_context = at::globalContext();
  torch_context.setBenchmarkCuDNN(true);
  const auto put_back = c10::make_scope_exit([&] { torch_context.setBenchmarkCuDNN(false); });
  {
    const ProcessSettings defaults({.host_cache_mb = 0}, torch::kCPU, 1);
    CHECK(torch_context.benchmarkCuDNN());
    CHECK(c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator());
  }
  {
    const ProcessSettings settings({.detect_anomaly = true, .deterministic = true}, torch::kCPU, 1);
    CHECK_FALSE(torch_context.benchmarkCuDNN());
    CHECK(torch_context.deterministicCuDNN());
    CHECK(torch_context.deterministicAlgorithms());
    CHECK(torch::autograd::AnomalyMode::is_enabled());
    CHECK(variable_or_unset("CUBLAS_WORKSPACE_CONFIG") == ":4096:8");
    CHECK(variable_or_unset("HOROVOD_FUSION_THRESHOLD") == "0");
    CHECK(c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator());
  }
  CHECK(torch_context.benchmarkCuDNN());
  CHECK_FALSE(torch_context.deterministicCuDNN());
  CHECK_FALSE(torch_context.deterministicAlgorithms());
  CHECK_FALSE(torch::autograd::AnomalyMode::is_enabled());
  CHECK(variable_or_unset("CUBLAS_WORKSPACE_CONFIG") == "unset");
  CHECK(variable_or_unset("HOROVOD_FUSION_THRESHOLD") == "64");
  CHECK(c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator());
}

TEST_CASE("deterministic keeps the user's small cuBLAS workspace, and warns of benchmark on a GPU") {
  const ScopedVariable workspace("CUBLAS_WORKSPACE_CONFIG", ":16:8");
  const CapturedMessages messages;
  const ProcessSettings settings({.benchmark = true, .deterministic = true}, {torch::kCUDA, 0}, 1);
  CHECK(variable_or_unset("CUBLAS_WORKSPACE_CONFIG") == ":16:8");
  CHECK(at::globalContext().benchmarkCuDNN());
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0], Has("benchmark=true"));
}

TEST_CASE("runs that overlap keep their settings until the last has ended") {
  const TrainerOptions options{.benchmark = true};
  std::optional<ProcessSettings> first(std::in_place, options, torch::kCPU, 1);
  std::optional<ProcessSettings> second(std::in_place, options, torch::kCPU, 1);
  first.reset();
  CHECK(at::globalContext().benchmarkCuDNN());
  second.reset();
  CHECK_FALSE(at::globalContext().benchmarkCuDNN());
}

TEST_CASE("matmul_precision applies for a run, and is put back whichever interface had set it") {
  using at::Float32Backend, at::Float32Op, at::Float32Precision;
  at::Context& torch_context = at::globalContext();
  const auto of = [&](Float32Backend backend) {
    return torch_context.float32Precision(backend, Float32Op::MATMUL);
  };
  const auto set_default = [&] {
    torch_context.setFloat32MatmulPrecision("highest");
    torch_context.setFloat32Precision(Float32Backend::GENERIC, Float32Op::ALL, Float32Precision::NONE);
    for (const auto backend : {Float32Backend::CUDA, Float32Backend::MKLDNN})
      torch_context.setFloat32Precision(backend, Float32Op::MATMUL, Float32Precision::NONE);
  };
  const auto put_back = c10::make_scope_exit([&] { set_default(); });
  const auto run_with = [&](const char* name, at::Float32MatmulPrecision wanted) {
    const ProcessSettings settings({.matmul_precision = name}, torch::kCPU, 1);
    CHECK(torch_context.float32MatmulPrecision() == wanted);
    CHECK(torch_context.allowTF32CuBLAS() == (wanted != at::Float32MatmulPrecision::HIGHEST));
  };
  set_default();

  SECTION("none, so that a later general setting still applies") {
    run_with("high", at::Float32MatmulPrecision::HIGH);
    CHECK(torch_context.float32MatmulPrecision() == at::Float32MatmulPrecision::HIGHEST);
    CHECK(of(Float32Backend::CUDA) == Float32Precision::NONE);
    torch_context.setFloat32Precision(Float32Backend::GENERIC, Float32Op::ALL, Float32Precision::TF32);
    CHECK(of(Float32Backend::CUDA) == Float32Precision::TF32);
  }
  SECTION("the older one") {
    torch_context.setFloat32MatmulPrecision("medium");
    run_with("", at::Float32MatmulPrecision::MEDIUM);
    run_with("highest", at::Float32MatmulPrecision::HIGHEST);
    CHECK(torch_context.float32MatmulPrecision() == at::Float32MatmulPrecision::MEDIUM);
    CHECK(of(Float32Backend::MKLDNN) == Float32Precision::BF16);
  }
  SECTION("the newer one, after which the older one's getter throws") {
    torch_context.setFloat32Precision(Float32Backend::CUDA, Float32Op::MATMUL, Float32Precision::TF32);
    run_with("medium", at::Float32MatmulPrecision::MEDIUM);
    CHECK(of(Float32Backend::CUDA) == Float32Precision::TF32);
    CHECK(of(Float32Backend::MKLDNN) == Float32Precision::NONE);
  }
}

TEST_CASE("a GPU run gathers, collates and pins its batches without LibTorch's threads") {
  const SimulatedGpus gpus;
  const auto live_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const torch::Tensor all = torch::randn({12, 4, 128, 128});
  const std::vector<torch::Tensor> columns = {all, all.slice(1, 0, 3), all.permute({0, 2, 3, 1}),
                                              all.slice(3, 0, 100),
                                              all.select(1, 0).select(1, 0).select(1, 0)};
  const auto transfer = accelerator_registry().create("sim")->make_batch_transfer(gpus.device(0));
  // More than any pool can have at hand, so that the first parallel region has to start threads.
  const int team = static_cast<int>(live_threads()) + 2;
  const bool deterministic = GENERATE(false, true);
  const ProcessSettings settings({.deterministic = deterministic, .num_threads = team}, gpus.device(0), 1);
  const auto before = live_threads();
  // In deterministic mode the simulated device fills its new memory, on the host's threads.
  const auto send = [&](const Batch& batch) { return deterministic ? batch : transfer->to_device(batch); };
  std::vector<Batch> batches;
  for (const DataLoaderOptions& options :
       {DataLoaderOptions{.batch_size = 12}, DataLoaderOptions{.batch_size = 12, .pin_memory = true},
        DataLoaderOptions{.batch_size = 12, .collate_fn = default_collate}}) {
    for (const Batch& batch : DataLoader(TensorDataset(columns), options)) batches.push_back(send(batch));
  }
  batches.push_back(send(Batch::list({columns.begin(), columns.end()})));
  CHECK(live_threads() == before);

  // The program's own work still gets them.
  CHECK(at::get_num_threads() == team);
  for (const Batch& batch : batches) {
    for (size_t i = 0; i < columns.size(); ++i) CHECK(batch.at(i).tensor().cpu().equal(columns[i]));
  }
  all.exp();
  CHECK(live_threads() > before);
}

TEST_CASE("threads are divided among a host's ranks, unless someone has chosen") {
  const auto put_back =
      c10::make_scope_exit([before = at::get_num_threads()] { at::set_num_threads(before); });
  at::set_num_threads(6);
  const auto threads_for = [](int requested, int processes) {
    const ProcessSettings settings({.num_threads = requested}, torch::kCPU, processes);
    return at::get_num_threads();
  };
  const ScopedVariable unset("OMP_NUM_THREADS", nullptr);
  CHECK(threads_for(0, 1) == 6);
  CHECK(threads_for(0, 2) == 3);
  CHECK(threads_for(0, 8) == 1);
  CHECK(threads_for(5, 2) == 5);
  const ScopedVariable chosen("OMP_NUM_THREADS", "6");
  CHECK(threads_for(0, 2) == 6);
  CHECK(threads_for(2, 2) == 2);
  CHECK(at::get_num_threads() == 6);
}

TEST_CASE("ranks have cores of their own under srun, and share those of a batch script") {
  struct FourRanks : TrainingTypePlugin, Collectives {
    std::string name() const override { return "four"; }
    Collectives& collectives() override { return *this; }
    int world_size() const override { return 4; }
  };
  Plan plan;
  plan.training_type = std::make_shared<FourRanks>();
  plan.placement.cluster_environment = std::make_shared<LocalEnvironment>();
  const ScopedVariable cores("SLURM_CPUS_PER_TASK", "8");
  CHECK(internal::ranks_sharing_cores(plan) == 4);
  plan.is_slurm_managing_tasks = true;
  CHECK(internal::ranks_sharing_cores(plan) == 1);
}

}  // namespace levin::testing
