# libFuzzer needs clang, which Bazel's default toolchain is not.
# BUILD runs this with SOURCES, WORK and OUT.
CXX := clang++-19
FLAGS := -std=c++20 -I. -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all

all: $(OUT)/control_fuzzer $(OUT)/ring_fuzzer

$(OUT)/%_fuzzer: $(WORK)/core.o $(WORK)/backends.o $(WORK)/tests.o $(WORK)/%_fuzzer.o
	$(CXX) $(FLAGS) -fsanitize=fuzzer $^ -lgtest -o $@

$(WORK)/%_fuzzer.o: tests/fuzz/%_fuzzer.cc
	$(CXX) $(FLAGS) -O0 -c $< -o $@

# Each top folder is one unit. Only the product's own paths guide the search.
$(WORK)/%.o:
	printf '#include "%s"\n' $(filter-out %_fuzzer.cc,$(filter $*/%,$(SOURCES))) | \
	  $(CXX) $(FLAGS) $(if $(filter tests,$*),-O0,-fsanitize=fuzzer-no-link) -x c++ -c - -o $@
