package rig

import (
	"cmp"
	"fmt"
)

// JVM says how a Java program runs. The zero value starts quickly in a small
// heap, which suits tests and is unfair in a benchmark.
type JVM struct {
	// Production selects the optimising compiler, and the garbage collector
	// settings of Kafka's start script.
	Production bool
	// HeapMiB defaults to 512.
	HeapMiB int
	// LogLevel is DEBUG, INFO, WARN or ERROR. It defaults to WARN.
	LogLevel string
	// Flags are passed to java after the others.
	Flags []string
}

// Command returns the arguments that run class.
func (j JVM) Command(classpath, class string, args ...string) []string {
	heapMiB, level := cmp.Or(j.HeapMiB, 512), cmp.Or(j.LogLevel, "WARN")
	argv := []string{
		"java", "-cp", classpath, fmt.Sprintf("-Xmx%dm", heapMiB), "-XX:-UsePerfData",
		"-Dfile.encoding=UTF-8", "-Djava.awt.headless=true", "-Djava.net.preferIPv4Stack=true",
		"-Dsun.misc.unsafe.memory.access=allow", // or Java warns of Kafka's use of it, on standard error
		"-Drig.log.level=" + level, "-Dorg.slf4j.simpleLogger.defaultLogLevel=" + level,
	}
	if j.Production {
		argv = append(argv, fmt.Sprintf("-Xms%dm", heapMiB), "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
			"-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15")
	} else {
		argv = append(argv, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmn64m")
	}
	argv = append(append(argv, j.Flags...), class)
	return append(argv, args...)
}
