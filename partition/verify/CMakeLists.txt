# A library of its own, so that it cannot call the planner that it checks.
pipefit_library(verify
  SOURCES
    accesses.cpp
    all_sizes.cpp
    cells.cpp
    indices.cpp
    memory.cpp
    rendezvous.cpp
    site.cpp
    verify.cpp
  USES pipefit_ir)
