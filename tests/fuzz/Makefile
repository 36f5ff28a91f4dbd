# libFuzzer needs clang, which Bazel's default toolchain is not.
# BUILD runs this with SOURCES, WORK and OUT.
CXX := clang++-19
FLAGS := -std=c++20 -I. -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
OBJECTS := $(addprefix $(WORK)/,$(filter-out %_fuzzer.o,$(SOURCES:.cc=.o)))

all: $(OUT)/control_fuzzer $(OUT)/ring_fuzzer

$(OUT)/%_fuzzer: $(WORK)/tests/fuzz/%_fuzzer.o $(OBJECTS)
	$(CXX) $(FLAGS) -fsanitize=fuzzer $^ -lgtest -o $@

# Only the product's own paths guide the search.
$(WORK)/%.o: %.cc
	mkdir -p $(@D)
	$(CXX) $(FLAGS) $(if $(filter tests/%,$<),-O0,-fsanitize=fuzzer-no-link) -c $< -o $@
