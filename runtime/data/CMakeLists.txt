pipefit_library(data
  SOURCES
    binary.cpp
    open.cpp
    order.cpp
    roles.cpp
    schema.cpp
    synthetic.cpp
    text.cpp
    text_files.cpp
  USES pipefit_reader Threads::Threads)
