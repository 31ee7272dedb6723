#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/internal/process/random_state.h>

#include <ATen/Context.h>

namespace levin::internal {

Generators::Generators(const std::vector<torch::Device>& devices)
    : cpu_(at::globalContext().defaultGenerator(torch::kCPU)) {
  for (const torch::Device device : devices) {
    if (device.is_cpu()) continue;
    devices_.push_back(at::globalContext().defaultGenerator(device));
    device_kind_ = c10::DeviceTypeName(device.type(), /*lower_case=*/true);
  }
}

State Generators::state_dict() const {
  State state = State::dict({{"cpu", read_generator(cpu_)}});
  if (devices_.empty()) return state;
  State states;
  for (const at::Generator& generator : devices_) states.push_back(read_generator(generator));
  state.set(device_kind_, std::move(states));
  return state;
}

void Generators::load_state_dict(const State& state) {
  write_generator(cpu_, state["cpu"].as_tensor());
  const State* states = devices_.empty() ? nullptr : state.find(device_kind_);
  if (states == nullptr) return;
  for (size_t i = 0; i < std::min(devices_.size(), states->size()); ++i)
    write_generator(devices_[i], (*states)[i].as_tensor());
}

void Generators::check_state_dict(const State& state) const {
  Generators trial = *this;
  trial.cpu_ = cpu_.clone();
  for (at::Generator& generator : trial.devices_) generator = generator.clone();
  try {
    trial.load_state_dict(state);
  } catch (const std::exception& error) {
    throw CheckpointError("Its random state is malformed: " + message_of(error));
  }
}

void Generators::seed(uint64_t seed) {
  seed_generator(cpu_, seed);
  for (size_t i = 0; i < devices_.size(); ++i) seed_generator(devices_[i], mix_seed({seed, i}));
}

RandomFork::RandomFork(const Generators& generators) {
  forks_.emplace_back(generators.cpu_);
  for (const at::Generator& generator : generators.devices_) forks_.emplace_back(generator);
}

}  // namespace levin::internal
