# Runs during an install, and copies libraries beside ours.

cmake_policy(VERSION 3.25)

# A program that uses pipefit may have loaded the system's C++ library. That would stand in for any
# other of its name, though it is too old. So the copy gets a name of its own.
function(pipefit_rename_cxx_library folder patchelf ours)
  set(usual libstdc++.so.6)
  set(own libstdc++-pipefit.so.6)
  if(NOT EXISTS ${folder}/${usual})
    return()
  elseif(NOT patchelf)
    message(FATAL_ERROR "Installing needs patchelf: get it with pip, conda or apt, and configure "
                        "again. Or configure with -DPIPEFIT_BUNDLE=OFF.")
  endif()
  file(RENAME ${folder}/${usual} ${folder}/${own})
  execute_process(COMMAND ${patchelf} --set-soname ${own} ${folder}/${own} COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB libraries ${folder}/*.so*)
  execute_process(COMMAND ${patchelf} --replace-needed ${usual} ${own} ${libraries} ${ours}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# `ours` are the installed binaries outside the folder. Both are relative to the prefix.
function(pipefit_bundle program folder patchelf ours)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  execute_process(COMMAND ldd ${program} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  if(listing MATCHES "([^\t ]+) => not found")
    message(FATAL_ERROR "${program} needs ${CMAKE_MATCH_1}, which is gone. Build it again.")
  endif()
  string(REGEX MATCHALL "[^\t /]+ => [^\n]+ \\(0x" lines "${listing}")
  foreach(line IN LISTS lines)
    string(REGEX MATCH "^([^ ]+) => (.+) \\(0x$" line "${line}")
    set(name ${CMAKE_MATCH_1})
    file(REAL_PATH ${CMAKE_MATCH_2} library)
    if(NOT library MATCHES "^(/usr)?/lib(64)?/")
      file(INSTALL ${library} DESTINATION ${prefix}/${folder} RENAME ${name} TYPE PROGRAM)
    endif()
  endforeach()
  list(TRANSFORM ours PREPEND $ENV{DESTDIR}${prefix}/)
  pipefit_rename_cxx_library($ENV{DESTDIR}${prefix}/${folder} ${patchelf} "${ours}")
  list(TRANSFORM CMAKE_INSTALL_MANIFEST_FILES REPLACE "libstdc\\+\\+\\.so" "libstdc++-pipefit.so")
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
