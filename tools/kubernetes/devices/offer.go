package devices

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"freeflow/kubernetes/health"
	"freeflow/kubernetes/router"
)

// The kubelet knows a plugin by its resource, and would take the last agent's going for this one's.
const timeForLastAgentToGo = 200 * time.Millisecond

// Offer keeps the node's resources in step with its cards.
type Offer struct {
	Folder string // the kubelet's
	Cards  func() ([]router.Card, error)
	// Admit fails unless a container could get a NIC now.
	Admit   func(context.Context) error
	Problem health.Problem

	cards   []router.Card
	plugins map[corev1.ResourceName]*plugin
}

// Run withdraws the resources when the context ends.
func (o *Offer) Run(ctx context.Context) {
	leftovers, _ := filepath.Glob(filepath.Join(o.Folder, "freeflow-*.sock")) // the pattern is sound
	for _, socket := range leftovers {
		os.Remove(socket)
	}
	o.plugins = map[corev1.ResourceName]*plugin{}
	for pause := timeForLastAgentToGo; ; {
		select {
		case <-ctx.Done():
			for _, plugin := range o.plugins {
				plugin.stop()
			}
			return
		case <-time.After(pause):
		}
		err := o.refresh(ctx)
		o.Problem.Set(err)
		if pause = time.Second; err != nil {
			pause = checkInterval
		}
	}
}

// The kubelet fails a pod for good if its resource is unhealthy, so a router that is only starting
// again changes nothing here.
func (o *Offer) refresh(ctx context.Context) (problem error) {
	if cards, err := o.Cards(); err == nil {
		o.cards = cards
	} else if o.cards == nil {
		return fmt.Errorf("the router has not said which cards it has: %w", err)
	}
	works := map[corev1.ResourceName]bool{AllRails: slices.ContainsFunc(o.cards, func(card router.Card) bool { return card.Up })}
	for rail, card := range o.cards {
		works[OneRail(rail)] = card.Up
		if !works[AllRails] {
			problem = errors.New("no card works: " + card.Problem)
		}
	}
	for resource, plugin := range o.plugins {
		plugin.isHealthy.Store(works[resource])
		if !plugin.isRegistered() {
			plugin.stop()
			delete(o.plugins, resource)
		}
	}
	for resource, isHealthy := range works {
		if o.plugins[resource] != nil {
			continue
		}
		plugin, err := start(ctx, o.Folder, string(resource), isHealthy, o.Admit)
		if err != nil {
			return err
		}
		o.plugins[resource] = plugin
	}
	return problem
}
