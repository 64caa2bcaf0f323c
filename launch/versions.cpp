#include "launch/versions.h"

#include <span>

#include "kernels/cpu/kernels.h"
#include "runtime/data/gzip.h"
#include "runtime/data/image/image.h"
#include "runtime/gpu.h"

namespace pipefit {

Versions versions() {
  Versions all = {{"pipefit", PIPEFIT_VERSION},
                  {"CPU kernels", describe_cpu_kernels()},
                  {"images", describe_image_codecs()},
                  {"zlib", zlib_version_text()}};
  try {
    all.emplace_back("MPI", mpi_version());
  } catch (const Error& error) {
    all.emplace_back("MPI", error.what());
  }
  try {
    for (auto& entry : gpu_backend().versions()) all.push_back(std::move(entry));
  } catch (const Error& error) {
    all.emplace_back("CUDA", error.what());
  }
  return all;
}

std::string versions_text(const Versions& all) {
  std::string text = fmt::format("{} {}\n", all.front().first, all.front().second);
  for (const auto& [name, version] : std::span(all).subspan(1))
    text += fmt::format("  {:<16}{}\n", name, version);
  return text;
}

}  // namespace pipefit
