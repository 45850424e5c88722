package console

import (
	"context"
	"log/slog"
)

// Logger returns a logger that writes warnings and errors as notes. Of a
// record's attributes it shows only the error and the file: the others repeat
// the message for the sake of machines.
func (c *Console) Logger() *slog.Logger { return slog.New(handler{c}) }

type handler struct{ c *Console }

func (h handler) Enabled(_ context.Context, l slog.Level) bool { return l >= slog.LevelWarn }
func (h handler) WithAttrs([]slog.Attr) slog.Handler           { return h }
func (h handler) WithGroup(string) slog.Handler                { return h }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	for attr := range r.Attrs {
		if attr.Key == "error" || attr.Key == "file" {
			text += ": " + attr.Value.String()
		}
	}
	h.c.Notef("%s", text)
	return nil
}
