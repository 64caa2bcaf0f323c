// A CUDA module that the loader must refuse.

extern "C" const char* pipefit_module_version() { return "0.0.0"; }
