package slot

import (
	"encoding/json"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/rejection"
)

const haltMagic = "QFH1"

// A Halt records, for an operator, why the slot's last sender stopped.
type Halt struct {
	Category    rejection.Category `json:"category"`
	Message     string             `json:"message,omitempty"`
	Cause       string             `json:"cause,omitempty"`
	From        int64              `json:"from"`
	To          int64              `json:"to"`
	RejectedFSN int64              `json:"rejected_fsn"`
	Tables      []string           `json:"tables,omitempty"`
	Rows        int64              `json:"rows"`
}

// NoteHalt stores h until [Slot.ClearHalt].
func (s *Slot) NoteHalt(h Halt) error {
	if s.Volatile {
		return nil
	}
	body, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return vfs.WriteAtomic(s.FS, s.path(haltName), wrap(haltMagic, body))
}

// ClearHalt forgets the stored Halt.
func (s *Slot) ClearHalt() error { return s.removeFiles(haltName) }

// LastHalt returns the stored Halt, or nil if there is no readable one.
func (s *Slot) LastHalt() *Halt {
	data, _ := s.readSideFile(haltName)
	var h Halt
	if body, ok := unwrap(haltMagic, data); !ok || json.Unmarshal(body, &h) != nil {
		return nil
	}
	return &h
}
