pipefit_library(data
  SOURCES
    binary.cpp
    open.cpp
    order.cpp
    synthetic.cpp
    text.cpp
    text_files.cpp
    tokens.cpp
  USES pipefit_reader)
