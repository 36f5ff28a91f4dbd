// Package runtime has the container runtime run FreeFlow's OCI hook for the containers that have
// asked for a NIC. It needs no change to the runtime's configuration or to the CNI network.
package runtime

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// Hook is a copy of the `freeflow` command and of the library on the node, where the runtime runs
// hooks. The node may have any libc, or none, so the command brings its loader and its libraries.
type Hook struct {
	build  string
	loader string
}

var loadedFile = regexp.MustCompile(`(/.+) \(0x`)

// InstallHook gives each build a folder of its own in builds, since the last agent may still be
// running.
func InstallHook(tree, builds string) (hook Hook, err error) {
	command := filepath.Join(tree, "bin/freeflow")
	lister := exec.Command(command)
	lister.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	listing, err := lister.Output()
	if err != nil {
		return hook, fmt.Errorf("cannot list the libraries of %s: %w", command, err)
	}
	// The command finds the library from where its process's program is, which is the loader.
	sources := [][2]string{{"bin", command}, {"lib", filepath.Join(tree, "lib/libffl.so")}}
	for _, match := range loadedFile.FindAllStringSubmatch(string(listing), -1) {
		folder := "dependencies"
		if name := filepath.Base(match[1]); strings.HasPrefix(name, "ld-") {
			folder, hook.loader = "bin", name
		}
		sources = append(sources, [2]string{folder, match[1]})
	}
	files, digest := map[string][]byte{}, sha256.New()
	for _, source := range sources {
		contents, err := os.ReadFile(source[1])
		if err != nil {
			return hook, err
		}
		files[filepath.Join(source[0], filepath.Base(source[1]))] = contents
		digest.Write(contents)
	}
	hook.build = filepath.Join(builds, fmt.Sprintf("%x", digest.Sum(nil)[:8]))
	if now := time.Now(); os.Chtimes(hook.build, now, now) == nil {
		return hook, nil
	}
	return hook, writeFolder(hook.build, files)
}

func writeFolder(folder string, files map[string][]byte) error {
	draft := folder + ".new"
	for name, contents := range files {
		path := filepath.Join(draft, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), renameio.WriteFile(path, contents, 0o755)); err != nil {
			return err
		}
	}
	return os.Rename(draft, folder)
}

// RemoveOldBuilds keeps this one and the newest other. A running container keeps its library.
func (h Hook) RemoveOldBuilds() (err error) {
	builds, _ := filepath.Glob(filepath.Join(filepath.Dir(h.build), "*")) // the pattern is sound
	builds = slices.DeleteFunc(builds, func(build string) bool { return build == h.build })
	age := func(build string) (age time.Duration) {
		if status, err := os.Stat(build); err == nil {
			age = time.Since(status.ModTime())
		}
		return age
	}
	slices.SortFunc(builds, func(a, b string) int { return cmp.Compare(age(a), age(b)) })
	for _, build := range builds[min(1, len(builds)):] {
		err = errors.Join(err, os.RemoveAll(build))
	}
	return err
}

// commandLine starts with the program.
func (h Hook) commandLine(flags ...string) []string {
	in := func(path ...string) string { return filepath.Join(append([]string{h.build}, path...)...) }
	return append([]string{in("bin", h.loader), "--library-path", in("dependencies"), in("bin/freeflow"), "oci-hook"}, flags...)
}
