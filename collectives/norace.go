//go:build !race

package collectives

func raceSync() {}
