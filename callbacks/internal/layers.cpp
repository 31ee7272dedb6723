#include <levin/callbacks/internal/layers.h>

#include <set>

namespace levin::internal {
namespace {

void collect_layers(const torch::nn::Module& module, const std::string& prefix, int depth,
                    std::set<const torch::nn::Module*>& seen, std::vector<Layer>& layers) {
  for (const auto& child : module.named_children()) {
    if (!seen.insert(child.value().get()).second) continue;
    layers.push_back({prefix + child.key(), depth, child.value().get()});
    collect_layers(*child.value(), prefix + child.key() + ".", depth + 1, seen, layers);
  }
}

}  // namespace

std::vector<Layer> layers_of(const torch::nn::Module& module) {
  std::set<const torch::nn::Module*> seen;
  std::vector<Layer> layers;
  collect_layers(module, "", 1, seen, layers);
  return layers;
}

std::string short_type_name(std::string_view name) {
  name = name.substr(0, name.find('<'));
  if (const size_t scope = name.rfind("::"); scope != std::string_view::npos) name.remove_prefix(scope + 2);
  if (constexpr std::string_view kEnding = "Impl"; name.ends_with(kEnding) && name != kEnding) {
    name.remove_suffix(kEnding.size());
  }
  return std::string(name);
}

}  // namespace levin::internal
