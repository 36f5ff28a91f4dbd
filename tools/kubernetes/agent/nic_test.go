package agent

import "testing"

func TestARateIsAQuantityWithinTheKubeletsBounds(t *testing.T) {
	for text, wanted := range map[string]int64{
		"10G": 10e9, "1.5M": 1.5e6, "1Mi": 1 << 20, "1e9": 1e9, "1000": 1e3, "+1k": 1e3, "1P": 1e15,
		"": 0, "0": 0, "999": 0, "10m": 0, "-1G": 0, "2P": 0, "9E": 0, "10Gbit": 0, "10 G": 0, "1e999999999": 0, "1.2.3M": 0,
	} {
		if rate := parseRate(text); rate != wanted {
			t.Errorf("%q is %d, and not %d", text, rate, wanted)
		}
	}
}
