# Datasets read files and safetensors too.
pipefit_library(reader
  SOURCES
    ../data/file.cpp
    encoding.cpp
    reader.cpp
  USES pipefit_ir nlohmann_json::nlohmann_json)

pipefit_library(weights
  SOURCES
    files.cpp
    layout.cpp
    writer.cpp
  USES pipefit_reader)
