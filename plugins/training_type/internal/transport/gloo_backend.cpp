#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/transport/transports.h>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <sstream>

namespace levin::internal {

c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const BackendSetup& setup) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kBackendTimeout);
  std::istringstream interfaces(text_variable(process_variables(), {"GLOO_SOCKET_IFNAME"}).value_or(""));
  for (std::string name; std::getline(interfaces, name, ',');) {
    options->devices.push_back(Gloo::createDeviceForInterface(name));
  }
  // Not Gloo's default, the address of the host's name: many systems map that to loopback.
  if (options->devices.empty()) options->devices.push_back(Gloo::createDeviceForHostname(setup.address));
  options->threads = 2 * static_cast<int>(options->devices.size());
  return c10::make_intrusive<Gloo>(setup.store, setup.rank, setup.world_size, options);
}

}  // namespace levin::internal
