// host PLUGIN FOLDER RANKS: a program that knows neither Levin nor LibTorch. It loads the plugin, has it
// train, and unloads it, twice over.
#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <string>

namespace {

[[noreturn]] void fail(const std::string& message) {
  std::cerr << message << '\n';
  std::exit(1);
}

template <class Function>
Function* function_of(void* plugin, const char* name) {
  void* const address = dlsym(plugin, name);
  if (address == nullptr) fail(dlerror());
  return reinterpret_cast<Function*>(address);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) fail("Usage: host PLUGIN FOLDER RANKS");
  for (int round = 1; round <= 2; ++round) {
    void* const plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (plugin == nullptr) fail(dlerror());
    if (function_of<int(const char*, int)>(plugin, "train")(argv[2], std::stoi(argv[3])) != 0)
      fail("Training failed.");
    const void* const levin_code = function_of<const void*()>(plugin, "levin_code")();
    if (dlclose(plugin) != 0) fail(dlerror());
    Dl_info file;
    if (dladdr(levin_code, &file) == 0) fail("Levin's code was unloaded.");
    std::cout << "round " << round << ": Levin is in " << file.dli_fname << '\n';
  }
}
