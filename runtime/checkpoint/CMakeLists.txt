pipefit_library(checkpoint
  SOURCES
    checksums.cpp
    record.cpp
    shelf.cpp
  USES pipefit_weights ZLIB::ZLIB)
