package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/live"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/sf"
)

func (a *app) status() *cobra.Command {
	var asJSON, watch, all bool
	cmd := oneArg(&cobra.Command{
		Use:   "status DIR",
		Short: "Show each slot's backlog, archives and damage, and what to do next",
		Long: `Show each slot's holder, backlog, archives and damage, and what to do next.
For a running sender it also shows the connection, any stall, failing tables,
rows lost, the rate and the time left to catch up.

It is quick, never writes, and is safe beside a running sender.`,
		Example: `  qferry status /var/lib/app/sf
  qferry status /var/lib/app/sf --watch
  qferry status /var/lib/app/sf --json | jq '.[].pending_rows'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if watch {
				return a.watchStatus(cmd.Context(), args[0], asJSON, all)
			}
			return a.showStatus(args[0], asJSON, all)
		},
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, on one line")
	cmd.Flags().BoolVar(&watch, "watch", false, "show it again every second, until Ctrl-C")
	cmd.Flags().BoolVar(&all, "all", false, "read every archive, however long that takes")
	return cmd
}

func (a *app) watchStatus(ctx context.Context, dir string, asJSON, all bool) error {
	if _, err := sf.Find(dir); err != nil {
		return err
	}
	for {
		if !asJSON {
			a.Clear()
			a.Resultf("%s", time.Now().Format(time.DateTime))
		}
		if err := a.showStatus(dir, asJSON, all); err != nil {
			a.Error(err) // it may pass
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// A slotReport is one folder's status, and the form of --json. In a dlq_dir
// such a folder has archives and no slot.
type slotReport struct {
	Slot   string `json:"slot"`
	Path   string `json:"path"`
	IsSlot bool   `json:"is_slot"`
	Held   bool   `json:"held"`
	PID    int    `json:"pid,omitempty"`

	PendingFrames   int64     `json:"pending_frames"`
	PendingRows     int64     `json:"pending_rows"`
	PendingBytes    int64     `json:"pending_bytes"`
	Oldest          time.Time `json:"oldest,omitzero"`
	UncommittedRows int64     `json:"uncommitted_rows"`
	DiskBytes       int64     `json:"disk_bytes"`
	MaxBytes        int64     `json:"max_bytes,omitempty"`

	Archives     int   `json:"archives"`
	ArchiveBytes int64 `json:"archive_bytes"`
	RejectedRows int64 `json:"rejected_rows"` // not yet replayed
	// ArchivesUnread were only counted, for lack of time. The two sums leave them out.
	ArchivesUnread int `json:"archives_unread,omitempty"`

	Unclean bool     `json:"unclean_shutdown"`
	Halt    string   `json:"halt,omitempty"`
	Damage  []string `json:"damage"`
	Error   string   `json:"error,omitempty"`
	Next    []string `json:"next"`

	// Live is nil unless the slot's holder says how it is doing. If it is held and
	// does not, LiveError says why.
	Live        *liveReport `json:"live,omitempty"`
	LiveError   string      `json:"live_error,omitempty"`
	noteOverdue bool        // the holder has stopped updating what it said
}

func newReport(path string) *slotReport {
	name, _ := filepath.Abs(path) // so that "." has a name
	return &slotReport{Slot: filepath.Base(name), Path: path, Damage: []string{}, Next: []string{}}
}

func (r *slotReport) setStatus(s sf.Status) {
	r.IsSlot, r.Held, r.PID, r.Unclean = true, s.Held, s.PID, s.Unclean && !s.Held
	r.PendingFrames, r.PendingRows, r.PendingBytes = max(s.To-s.From+1, 0), s.Rows, s.Bytes
	r.Oldest, r.UncommittedRows, r.DiskBytes, r.MaxBytes = s.Oldest, s.UncommittedRows, s.DiskBytes, s.MaxBytes
	if s.Halt != nil {
		r.Halt = s.Halt.Error()
	}
	for _, d := range s.Damage {
		r.Damage = append(r.Damage, d.Error())
	}
}

// setNote takes in the result of reading the note of a held slot.
func (r *slotReport) setNote(n live.Note, err error) {
	if err != nil {
		r.LiveError = err.Error()
		r.noteOverdue = errors.Is(err, live.ErrOverdue)
		return
	}
	r.Live = newLiveReport(n)
	if n.Halted && r.Halt == "" { // a full disk has no room for the halt note
		r.Halt = n.Stall.Text
	}
}

// gather reports on all that can be read, along with the errors of the rest.
func gather(dir string, all bool) ([]*slotReport, error) {
	dir = filepath.Clean(dir)
	slots, err := sf.Find(dir)
	if err != nil {
		return nil, err
	}
	reports, err := inspectSlots(slots)
	archives, listErr := dlq.Find(dir)
	began := time.Now()
	for n, reading := range readArchives(archives, func() bool { return all || time.Since(began) < archiveTime }) {
		path := filepath.Join(archives[n], "..", "..")
		i := slices.IndexFunc(reports, func(r *slotReport) bool { return r.Path == path })
		if i < 0 {
			i = len(reports)
			reports = append(reports, newReport(path))
		}
		reports[i].addArchive(archives[n], reading)
	}
	for _, r := range reports {
		r.advise()
	}
	return reports, errors.Join(err, listErr)
}

// inspectSlots reports on those of slots that are still there. The error names any that cannot be read.
func inspectSlots(slots []string) (reports []*slotReport, err error) {
	reports = []*slotReport{} // nil would be null in JSON
	for _, path := range slots {
		r := newReport(path)
		switch s, inspectErr := sf.Inspect(path); {
		case inspectErr == nil:
			r.setStatus(s)
		case isRemoved(path):
			continue
		default:
			r.Error = inspectErr.Error()
			err = errors.Join(err, fmt.Errorf("slot %s cannot be read", path))
		}
		if r.Held {
			r.setNote(live.Read(vfs.OS, path, r.PID))
		}
		reports = append(reports, r)
	}
	return reports, err
}

// stale is the age from which a held slot's backlog is worth a remark.
const stale = time.Minute

func (r *slotReport) advise() {
	path := console.Arg(r.Path)
	next := func(text string) { r.Next = append(r.Next, text) }
	switch {
	case r.Halt != "" && r.Held:
		next("mend the cause and restart the program; or stop it, and set the batch aside: qferry skip " + path)
	case r.Halt != "":
		next("mend the cause, then: qferry drain " + path)
		next("or set the batch aside: qferry skip " + path)
	case !r.Held && r.PendingFrames > 0:
		next("start the program, or deliver the rows now: qferry drain " + path)
	case !r.Held && r.UncommittedRows > 0:
		next("the open transaction will be archived by the next sender, or by: qferry drain " + path)
	case r.Live != nil:
		r.Next = append(r.Next, r.Live.advise(r.Path)...)
	case r.noteOverdue:
		next("check that the program is not suspended, and that its disk answers")
	case r.PendingFrames > 0 && time.Since(r.Oldest) > stale:
		next("the sender is running but behind; its log says whether it can reach the server")
	}
	used := min(r.PendingBytes, r.DiskBytes) // compacted frames take less than their size
	if r.PendingFrames > 0 && r.MaxBytes > 0 && used >= r.MaxBytes/5*4 && !slices.Contains(r.Next, adviceOnRoom) {
		next("the slot is nearly full, so writes will wait or drop rows: restore delivery, or raise sf_max_total_bytes")
	}
	if len(r.Damage) > 0 {
		next("find the extent of the damage: qferry verify " + path)
	}
	if r.ArchivesUnread > 0 {
		next("read every archive: qferry status --all " + path)
	}
	if r.RejectedRows > 0 {
		next("see why rows were rejected: qferry rejected list " + path)
	} else if r.Archives > 0 && r.ArchivesUnread == 0 && len(r.Damage) == 0 {
		next("remove what has been replayed: qferry rejected prune " + path + " --replayed")
	}
}

func (a *app) showStatus(dir string, asJSON, all bool) error {
	reports, err := gather(dir, all)
	switch {
	case reports == nil:
		return err
	case asJSON:
		return errors.Join(err, console.JSON(a.Console, reports))
	case len(reports) == 0 && err == nil:
		a.Resultf("no slots or archives in %s", dir)
	}
	for i, r := range reports {
		if i > 0 {
			a.Resultf("")
		}
		a.Resultf("slot %s (%s)", r.Slot, r.Path)
		a.Table("  ", r.lines())
	}
	return err
}

func (r *slotReport) lines() (lines [][]string) {
	add := func(label, text string) { lines = append(lines, []string{label, text}) }
	if r.Error != "" {
		add("error", r.Error)
	}
	if r.IsSlot {
		add("held by", r.holder())
		if r.Live != nil {
			lines = append(lines, r.Live.lines()...)
		} else if r.Held {
			add("server", "not known: "+r.LiveError)
		}
		add("pending", r.pending())
		add("on disk", r.disk())
	}
	if r.UncommittedRows > 0 {
		add("uncommitted", console.Count(r.UncommittedRows, "row")+" in an open transaction")
	}
	if r.Halt != "" {
		add("halted", r.Halt)
	}
	add("archives", r.archives())
	for _, d := range r.Damage {
		add("damage", d)
	}
	for _, n := range r.Next {
		add("next", n)
	}
	if len(r.Next) == 0 && r.Error == "" {
		add("next", "nothing to do")
	}
	return lines
}

func (r *slotReport) archives() string {
	size, rows := console.Bytes(r.ArchiveBytes), console.Count(r.RejectedRows, "row")
	switch {
	case r.Archives == 0:
		return "none"
	case r.ArchivesUnread > 0:
		return fmt.Sprintf("%d; the %d that there was time to read (%s) have %s not replayed", r.Archives, r.Archives-r.ArchivesUnread, size, rows)
	}
	return fmt.Sprintf("%d (%s), with %s not replayed", r.Archives, size, rows)
}

func (r *slotReport) holder() string {
	switch {
	case r.Held:
		return holderName(r.PID)
	case r.Unclean:
		return "nobody; the last sender did not close it"
	}
	return "nobody"
}

func holderName(pid int) string {
	if pid == 0 {
		return "a running sender"
	}
	return fmt.Sprint("process ", pid)
}

func (r *slotReport) pending() string {
	if r.PendingFrames == 0 {
		return "nothing"
	}
	text := fmt.Sprintf("%s in %s, %s", console.Count(r.PendingRows, "row"), console.Count(r.PendingFrames, "frame"), console.Bytes(r.PendingBytes))
	if !r.Oldest.IsZero() {
		text += "; the oldest has waited up to " + console.Age(max(time.Since(r.Oldest), time.Second))
	}
	return text
}

// disk has no cap to show for a slot that was closed empty or is another client's.
func (r *slotReport) disk() string {
	used := console.Bytes(r.DiskBytes)
	if r.MaxBytes == 0 {
		return used + "; no cap is recorded, as each sender brings its own"
	}
	return fmt.Sprintf("%s of %s (%.0f%%)", used, console.Bytes(r.MaxBytes), 100*float64(r.DiskBytes)/float64(r.MaxBytes))
}
