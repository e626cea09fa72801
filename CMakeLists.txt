cmake_minimum_required(VERSION 3.25)
project(dy2st LANGUAGES C CXX)

option(DY2ST_ONEDNN "Use oneDNN for some convolutions and bfloat16 products" ON)
option(DY2ST_TESTS "Build the GoogleTest programs" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Contraction would make the reference evaluator's answers depend on the host compiler.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

find_package(Python 3.11...<3.15 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
if(NOT Python_SOABI MATCHES "^cpython-[0-9]+-x86_64-linux")
  message(FATAL_ERROR "dy2st needs a regular build of CPython on x86-64 Linux, not ${Python_SOABI}")
endif()
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

include(FetchContent)
FetchContent_Declare(xbyak GIT_REPOSITORY https://github.com/herumi/xbyak GIT_TAG v6.68
                     FIND_PACKAGE_ARGS CONFIG)
FetchContent_MakeAvailable(xbyak)

# One static library per folder of src/, which may use only the libraries named after it.
function(add_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp src/${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/runtime/module.cpp$")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_folder(graph)
add_folder(kernels graph xbyak::xbyak OpenMP::OpenMP_CXX)
add_folder(frame_hook Python::Module)
target_compile_options(frame_hook PRIVATE -fno-strict-aliasing) # As CPython is built.
add_folder(guards frame_hook kernels)
add_folder(bytecode guards)
add_folder(frameworks bytecode Python::NumPy)
add_folder(runtime frameworks)

# Most files of each folder include these.
set(usual_headers <algorithm> <cmath> <functional> <map> <memory> <numeric> <ranges>)
target_precompile_headers(graph PRIVATE <graph/builder.h> ${usual_headers})
target_precompile_headers(kernels PRIVATE <kernels/fusion/program.h> <kernels/loop/builder.h> ${usual_headers})
target_precompile_headers(bytecode PRIVATE <bytecode/trace.h> ${usual_headers})
target_precompile_headers(frameworks PRIVATE <frameworks/objects/objects.h> ${usual_headers})

if(DY2ST_ONEDNN)
  find_package(dnnl 3 CONFIG REQUIRED)
  target_link_libraries(kernels PUBLIC DNNL::dnnl)
  target_compile_definitions(kernels PUBLIC DY2ST_ONEDNN)
endif()

pybind11_add_module(_core NO_EXTRAS src/runtime/module.cpp)
target_link_libraries(_core PRIVATE runtime)
if(SKBUILD)
  # oneDNN's wheel installs into the environment's lib/, three folders above the package.
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
  install(TARGETS _core DESTINATION dy2st)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/python/dy2st)
endif()

if(DY2ST_TESTS)
  find_package(GTest REQUIRED)

  # It stands in for a GPU. NVIDIA's headers and NVRTC come with torch's wheel.
  find_path(CUDA_HEADERS cublasLt.h PATH_SUFFIXES nvidia/cu13/include REQUIRED)
  find_path(CUDNN_HEADERS cudnn.h PATH_SUFFIXES nvidia/cudnn/include REQUIRED)
  find_library(NVRTC_LIBRARY libnvrtc.so.13 PATH_SUFFIXES nvidia/cu13/lib REQUIRED)
  file(GLOB emulator_sources CONFIGURE_DEPENDS tests/emulator/*.cpp)
  add_library(emulator SHARED ${emulator_sources})
  target_include_directories(emulator PUBLIC tests)
  target_include_directories(emulator SYSTEM PRIVATE ${CUDA_HEADERS} ${CUDNN_HEADERS})
  target_link_libraries(emulator PRIVATE graph)
  target_compile_options(emulator PRIVATE -O2 -fno-sanitize=all -Wno-deprecated-declarations)
  target_compile_definitions(emulator
    PUBLIC EMULATOR_LIBRARY="$<TARGET_FILE:emulator>"
    PRIVATE NVRTC_LIBRARY="${NVRTC_LIBRARY}" BUILTINS_HEADER="${CMAKE_SOURCE_DIR}/tests/emulator/builtins.h")

  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(unit_tests ${test_sources})
  target_include_directories(unit_tests PRIVATE tests/cpp)
  target_link_libraries(unit_tests PRIVATE kernels emulator GTest::gtest_main)
  target_precompile_headers(unit_tests PRIVATE <gtest/gtest.h> <graph/builder.h> ${usual_headers})
endif()
