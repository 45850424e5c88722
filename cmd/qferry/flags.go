package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/internal/config"
)

// A parsedFlag hands its text to a function, whose error cobra reports as
// wrong usage.
type parsedFlag struct {
	text, kind string
	parse      func(string) error
}

func (f *parsedFlag) String() string { return f.text }
func (f *parsedFlag) Type() string   { return f.kind }

func (f *parsedFlag) Set(text string) error {
	f.text = text
	return f.parse(text)
}

func funcFlag(cmd *cobra.Command, name, kind, usage string, parse func(string) error, completions ...string) {
	cmd.Flags().Var(&parsedFlag{kind: kind, parse: parse}, name, usage)
	// It fails only for a flag that is missing or has a completion already.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(completions, cobra.ShellCompDirectiveNoFileComp))
}

// choiceFlag adds a flag that takes one of a few words.
func choiceFlag[T comparable](cmd *cobra.Command, target *T, name, usage string, choices map[string]T) {
	words := slices.Sorted(maps.Keys(choices))
	funcFlag(cmd, name, strings.Join(words, "|"), usage, func(text string) error {
		v, ok := choices[strings.ToLower(text)]
		if !ok {
			return fmt.Errorf("use one of %s", strings.Join(words, ", "))
		}
		*target = v
		return nil
	}, words...)
}

// pairsFlag adds a flag that takes A=B,C=D and may be repeated.
func pairsFlag(cmd *cobra.Command, name, kind, usage string, each func(left, right string) error) {
	funcFlag(cmd, name, kind, usage, func(text string) error {
		for pair := range strings.SplitSeq(text, ",") {
			i := strings.LastIndexByte(pair, '=')
			if i <= 0 || i == len(pair)-1 {
				return fmt.Errorf("write it as %s", kind)
			}
			if err := each(strings.TrimSpace(pair[:i]), strings.TrimSpace(pair[i+1:])); err != nil {
				return err
			}
		}
		return nil
	})
}

var days = regexp.MustCompile(`^(\d{1,5})d(.*)$`)

// parseAge is time.ParseDuration with days.
func parseAge(text string) (time.Duration, error) {
	if m := days.FindStringSubmatch(text); m != nil {
		n, _ := strconv.Atoi(m[1])
		text = strconv.Itoa(24*n) + "h" + m[2]
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("write it like 30d, 12h or 90m")
	}
	return d, nil
}

// confFlag adds --conf, and returns a function that gives its value. The
// variable is not the flag's default, which --help would print, password and all.
func confFlag(cmd *cobra.Command) func() (string, error) {
	var conf string
	funcFlag(cmd, "conf", "STRING", "connect string (default $"+config.EnvVar+")", func(text string) error {
		conf = text
		return nil
	})
	return func() (string, error) {
		if conf == "" {
			conf = os.Getenv(config.EnvVar)
		}
		if conf == "" {
			return "", usagef("no connect string: give --conf 'ws::addr=localhost:9000;' or set %s", config.EnvVar)
		}
		return conf, nil
	}
}

// oneArg makes cmd take the one argument that its Use names.
func oneArg(cmd *cobra.Command) *cobra.Command {
	name := strings.Fields(cmd.Use)[1]
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one argument, %s, and got %d", name, len(args))
		}
		return nil
	}
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) > 0:
			return nil, cobra.ShellCompDirectiveNoFileComp
		case strings.HasPrefix(name, "FILE"):
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return cmd
}

// logTo is an option that sends a sender's warnings to the console.
func (a *app) logTo(c *config.Config) { c.Logger = a.Logger() }
