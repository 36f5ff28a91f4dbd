# libFuzzer needs clang, which Bazel's default toolchain is not. From the top of the checkout:
#
#   make -f tests/fuzz/Makefile WORK=DIR OUT=DIR DIR/NAME_fuzzer
CXX := clang++-22
FLAGS = -std=c++20 -I. -I$(WORK) -MMD -MP -O1 -gline-tables-only \
        -fsanitize=address,undefined -fno-sanitize-recover=all
# Only the product's own paths guide the search.
GUIDED := -fsanitize=fuzzer-no-link

# Each of these is compiled as one unit.
core := core/*.cc
backends := backends/emulated/*.cc backends/soft/*.cc
cluster := tests/sim/cluster.cc tests/sim/program.cc tests/nic/fake_nic.cc
travel := tests/sim/journey.cc tests/nic/pipes.cc
frames := ffr/peers/frames.cc
words := ffo/address_text.cc ffo/names.cc ffo/node_address.cc ffo/store_url.cc ffo/policy/units.cc \
         ffr/admin/listen_address.cc ffr/os/cpu_list.cc
policy := ffo/records.cc ffo/policy/document.cc ffo/policy/reader.cc ffo/policy/writer.cc
proc := ffl/memory/proc_text.cc
scenario := sim/scenario/*.cc backends/sim/congestion.cc backends/sim/routes.cc

objects = $(patsubst %,$(WORK)/%.o,$(1))
CLUSTER := $(call objects,core backends cluster)
POLICY := $(call objects,core words policy ffo/records.pb)

$(OUT)/control_fuzzer $(OUT)/ring_fuzzer $(OUT)/datagram_fuzzer: $(CLUSTER)
$(OUT)/checkpoint_fuzzer $(OUT)/wire_fuzzer: $(CLUSTER) $(call objects,travel)
$(OUT)/peer_fuzzer: $(CLUSTER) $(call objects,words frames ffr/peers/wire.pb)
$(OUT)/words_fuzzer $(OUT)/policy_fuzzer: $(POLICY)
$(OUT)/proc_fuzzer: $(call objects,proc)
$(OUT)/scenario_fuzzer: $(POLICY) $(call objects,scenario)
$(OUT)/scenario_fuzzer: LIBS := -lns3-core
$(call objects,frames): $(WORK)/ffr/peers/wire.pb.cc
$(call objects,policy scenario policy_fuzzer scenario_fuzzer): $(WORK)/ffo/records.pb.cc

$(OUT)/%_fuzzer: $(WORK)/%_fuzzer.o
	$(CXX) $(FLAGS) -fsanitize=fuzzer $^ -lgtest -lfmt -lyaml-cpp -lprotobuf-lite -lcrypto $(LIBS) -o $@

$(WORK)/%_fuzzer.o: tests/fuzz/%_fuzzer.cc
	$(CXX) $(FLAGS) -O0 -c $< -o $@

$(WORK)/%.pb.cc: %.proto
	protoc --cpp_out=$(WORK) $<

$(WORK)/%.pb.o: $(WORK)/%.pb.cc
	$(CXX) $(FLAGS) $(GUIDED) -c $< -o $@

$(call objects,core backends cluster travel frames words policy proc scenario): $(WORK)/%.o:
	printf '#include "%s"\n' $(filter-out %_test.cc,$(sort $(wildcard $($*)))) | \
	  $(CXX) $(FLAGS) $(if $(filter cluster travel,$*),-O0,$(GUIDED)) -x c++ -c - -o $@

.SECONDARY:
-include $(wildcard $(WORK)/*.d)
