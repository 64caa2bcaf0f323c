#include "runtime/module.h"

#include <dlfcn.h>
#include <link.h>

#include <string_view>

#include "ir/error.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

// The program or the library that holds this code.
fs::path own_file() {
  Dl_info info{};
  link_map* object = nullptr;
  const bool found = dladdr1(reinterpret_cast<void*>(&own_file), &info,
                             reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0;
  return found && *object->l_name != '\0' ? fs::path(object->l_name)
                                          : fs::read_symlink("/proc/self/exe");
}

}  // namespace

fs::path find_module(const ModuleName& name) {
  const fs::path folder = fs::weakly_canonical(own_file().parent_path());
  const fs::path installed = folder.parent_path() / "lib/pipefit";
  const fs::path in_package = folder / "_lib";
  for (const fs::path& place : {in_package, installed}) {
    std::error_code unreachable;
    if (fs::exists(place / name.file, unreachable)) return place / name.file;
  }
  fail("{}, {}, is in neither {} nor {}. Keep it with the program that it was built with",
       name.title, name.file, installed.string(), in_package.string());
}

void* load_module(const ModuleName& name, const fs::path& path) {
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!module) {
    fail("cannot load {}: {}. Install that library, or add its folder to LD_LIBRARY_PATH",
         name.title, dlerror());
  }
  const auto symbol = [&](const char* function) {
    void* address = dlsym(module, function);
    if (!address)
      fail("{} is not {} of pipefit: it has no {}", path.string(), name.title, function);
    return address;
  };
  const std::string_view version =
      reinterpret_cast<decltype(pipefit_module_version)*>(symbol("pipefit_module_version"))();
  if (version != module_interface_version()) {
    fail("{} belongs to pipefit {}, but this is {}. Build the two together", path.string(), version,
         module_interface_version());
  }
  return symbol(name.entry_point);
}

}  // namespace pipefit
