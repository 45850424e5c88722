package config

import (
	"cmp"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// PolicyFor returns what to do about a category: its own key, or else
// on_server_error, or else its default. A category with no key is retried.
func (c *Config) PolicyFor(category rejection.Category) rejection.Policy {
	switch category {
	case rejection.SchemaMismatch:
		return cmp.Or(c.OnSchemaError, c.OnServerError, rejection.RejectAndContinue)
	case rejection.ParseError:
		return cmp.Or(c.OnParseError, c.OnServerError, rejection.Terminal)
	case rejection.SecurityError:
		return cmp.Or(c.OnSecurityError, c.OnServerError, rejection.Terminal)
	case rejection.WriteError:
		return cmp.Or(c.OnWriteError, c.OnServerError, rejection.Retriable)
	case rejection.InternalError:
		return cmp.Or(c.OnInternalError, c.OnServerError, rejection.Retriable)
	case rejection.NotWritable:
		return rejection.RetriableOther
	}
	return rejection.Retriable
}

// CategoryOf returns the category of an error reply's status.
func CategoryOf(status qwp.Status) rejection.Category {
	switch status {
	case qwp.StatusSchemaMismatch:
		return rejection.SchemaMismatch
	case qwp.StatusParseError:
		return rejection.ParseError
	case qwp.StatusInternalError:
		return rejection.InternalError
	case qwp.StatusSecurityError:
		return rejection.SecurityError
	case qwp.StatusWriteError:
		return rejection.WriteError
	case qwp.StatusNotWritable:
		return rejection.NotWritable
	case qwp.StatusDictionaryGap:
		return rejection.DictionaryGap
	}
	return rejection.Unknown
}
