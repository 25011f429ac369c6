// Layout only. Colours and radii are dsh's variables, so both themes follow by themselves.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.styles.js',
  factory: () => `
    .dsh-hooks-controls, .dsh-hooks-inline { display: flex; flex: none; align-items: center; gap: 8px; }
    .dsh-hooks-controls { gap: 6px; white-space: nowrap; }
    .dsh-hooks-quick { display: flex; align-items: center; gap: 4px; margin-right: 4px; font-size: 13px; color: var(--dsw-alias-label-secondary); cursor: pointer; }
    .dsh-hooks-badge {
      --tone: var(--dsw-alias-label-tertiary);
      display: inline-flex; align-items: center; justify-content: center; gap: 3px;
      box-sizing: border-box; min-width: 22px; height: 20px; padding: 0 6px; border: 0; border-radius: 10px;
      font: inherit; font-size: 12px; line-height: 20px; font-variant-numeric: tabular-nums;
      color: var(--tone); background: color-mix(in srgb, var(--tone) 14%, transparent); cursor: default;
    }
    button.dsh-hooks-badge { cursor: pointer; }
    .dsh-hooks-badge[data-tone='warning'] { --tone: var(--dsw-alias-state-warn-label); }
    .dsh-hooks-badge[data-tone='danger'] { --tone: var(--dsw-alias-state-error-primary); }
    .dsh-hooks-badge[data-tone='info'] { --tone: var(--dsw-alias-state-business-primary); }
    /* Drawn, because a font either lacks these two signs or makes coloured emoji of them. */
    .dsh-hooks-sign {
      width: 10px; height: 10px; overflow: hidden; color: transparent; background: var(--tone); forced-color-adjust: none;
    }
    .dsh-hooks-sign[data-sign='⏳'] { clip-path: polygon(10% 0, 90% 0, 90% 16%, 57% 50%, 90% 84%, 90% 100%, 10% 100%, 10% 84%, 43% 50%, 10% 16%); }
    .dsh-hooks-sign[data-sign='⏸'] { clip-path: path('M1 1h3v8h-3zM6 1h3v8h-3z'); }

    .dsh-hooks-notice {
      --inset: calc(4 * var(--dsh-composer-dock-inset, 0px));
      --dsw-elevation-stroke-color: var(--dsw-alias-border-l1);
      box-sizing: border-box; display: flex; align-items: center; gap: 8px; min-height: 36px;
      width: calc(100% - 2 * var(--dsh-composer-side-clearance, 0px) - var(--inset));
      max-width: calc(var(--dsh-composer-card-max-width) - var(--inset));
      margin: 0 auto; padding: 4px 4px 4px 12px; border-radius: var(--dsw-radius-md); font-size: 13px; line-height: 18px;
      background: var(--dsw-specific-menu); backdrop-filter: var(--dsw-menu-backdrop-filter);
      box-shadow: var(--dsw-elevation-panel); color: var(--dsw-alias-label-primary);
    }
    .dsh-hooks-notice strong { font-weight: 500; font-variant-numeric: tabular-nums; }
    .dsh-hooks-notice > div { display: flex; flex: 1; flex-wrap: wrap; align-items: center; gap: 0 4px; min-width: 0; padding: 3px 0; overflow-wrap: anywhere; }
    .dsh-hooks-notice button { flex: none; }
    .dsh-hooks-notice strong:last-of-type { margin-right: 6px; }
    .dsh-hooks-cause {
      display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2; flex: 1 1 200px; min-width: 0; overflow: hidden;
      color: var(--dsw-alias-label-tertiary);
    }

    .dsh-hooks-note { margin: 0; font-size: 13px; line-height: 20px; overflow-wrap: anywhere; color: var(--dsw-alias-label-secondary); }
    .dsh-hooks-note strong { margin-right: 4px; font-weight: 500; color: var(--dsw-alias-label-primary); }

    .dsh-hooks-page, .dsh-hooks-page [role='tabpanel']:not([hidden]), .dsh-hooks-page ul {
      display: flex; flex-direction: column; gap: 12px; min-width: 0; margin: 0; padding: 0;
    }
    .dsh-hooks-page { font-size: 14px; line-height: 22px; color: var(--dsw-alias-label-primary); }
    .dsh-hooks-page > [role='tablist'] { align-self: flex-start; }
    .dsh-hooks-page h2 { margin: 0; font-size: 18px; font-weight: 600; }
    .dsh-hooks-page h3 { margin: 0; font-size: 15px; font-weight: 600; }
    .dsh-hooks-page h4 { margin: 0; font: inherit; overflow-wrap: anywhere; }
    .dsh-hooks-page p, .dsh-hooks-page time {
      margin: 0; font-size: 12px; line-height: 18px; overflow-wrap: anywhere; color: var(--dsw-alias-label-tertiary);
    }
    .dsh-hooks-page > p { font-size: 13px; }
    .dsh-hooks-page .dsh-hooks-error { color: var(--dsw-alias-state-error-primary); }
    .dsh-hooks-page .dsh-hooks-warning { color: var(--dsw-alias-state-warn-label); }
    .dsh-hooks-page .dsh-hooks-success { color: var(--dsw-alias-state-success-primary); }

    .dsh-hooks-card {
      padding: 14px 16px; list-style: none; border: 0.5px solid var(--dsw-alias-settings-card-stroke);
      border-radius: var(--dsw-radius-xl); background: var(--dsw-alias-settings-card-fill);
    }
    .dsh-hooks-card header, .dsh-hooks-card footer { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 8px; }
    .dsh-hooks-card time { margin-left: auto; }
    .dsh-hooks-problems { margin-top: 8px; }
    .dsh-hooks-card header { margin-bottom: 4px; }
    .dsh-hooks-card footer { margin-top: 12px; }
    /* A long card must not hide that its changes still need saving. */
    .dsh-hooks-card footer[data-edited='true'] {
      position: sticky; bottom: -24px; margin: 0 0 -10px; padding: 12px 0 10px; background: var(--dsw-alias-settings-card-fill);
    }
    .dsh-hooks-card footer p { flex: 1 1 180px; }
    form.dsh-hooks-card footer { justify-content: flex-end; }
    .dsh-hooks-card button { flex: none; }
    .dsh-hooks-card pre, .dsh-hooks-card textarea {
      box-sizing: border-box; margin: 0; padding: 8px 10px; border-radius: var(--dsw-radius-md); color: inherit;
      font: 12px/18px var(--ds-font-family-code); white-space: pre-wrap; overflow-wrap: anywhere;
    }
    .dsh-hooks-card pre { max-height: 320px; margin-top: 12px; overflow: auto; background: var(--dsw-alias-markdown-code-block); }
    .dsh-hooks-card textarea {
      width: 100%; resize: vertical; border: 0.5px solid var(--dsw-alias-border-l4); background: var(--dsw-alias-bg-layer-1);
    }

    .dsh-hooks-row {
      display: flex; flex-wrap: wrap; align-items: center; gap: 8px 24px; padding: 12px 0;
      border-bottom: 0.5px solid var(--dsw-alias-border-l2);
    }
    .dsh-hooks-text { flex: 1 1 160px; min-width: 0; overflow-wrap: anywhere; }
    .dsh-hooks-row > .dsh-hooks-inline { flex-wrap: wrap; max-width: 100%; }
    .dsh-hooks-row > .dsh-hooks-inline > * { box-sizing: border-box; max-width: 100%; }
    .dsh-hooks-row input { min-width: 0; }
    .dsh-hooks-inline:has(> textarea, > .dsh-hooks-rows, > .dsh-hooks-ticks), .dsh-hooks-refusal { flex: 1 0 100%; }
    .dsh-hooks-ticks { display: flex; flex-wrap: wrap; gap: 6px 16px; }
    .dsh-hooks-rows { display: flex; flex: 1; flex-direction: column; align-items: flex-start; gap: 8px; }
    .dsh-hooks-item {
      box-sizing: border-box; display: grid; grid-template-columns: repeat(auto-fill, minmax(min(200px, 100%), 1fr)); gap: 4px 12px;
      width: 100%; padding: 4px 10px 10px; border: 0.5px solid var(--dsw-alias-border-l2); border-radius: var(--dsw-radius-md);
    }
    .dsh-hooks-item > header { grid-column: 1 / -1; gap: 0; margin: 0; }
    .dsh-hooks-item > header p { flex: 1; }
    .dsh-hooks-cell { display: flex; flex-direction: column; justify-content: flex-end; min-width: 0; }
    .dsh-hooks-cell > label { font-size: 12px; color: var(--dsw-alias-label-secondary); }
    .dsh-hooks-cell > span, .dsh-hooks-cell .dsh-hooks-number, .dsh-hooks-cell .dsh-hooks-select { box-sizing: border-box; width: 100%; }
    .dsh-hooks-cell .dsh-hooks-select { justify-content: space-between; overflow: hidden; font-size: 12px; }
    .dsh-hooks-number { box-sizing: border-box; width: 104px; }
    .dsh-hooks-number input { width: 100%; text-align: right; }
    .dsh-hooks-number > span { order: 1; flex: none; width: auto; font-size: 12px; }
    .dsh-hooks-row input::placeholder { color: var(--dsw-alias-label-caption); }
    .dsh-hooks-row span:has(> [aria-invalid='true']), .dsh-hooks-row textarea[aria-invalid='true'] {
      border-color: var(--dsw-alias-state-error-primary);
    }
    .dsh-hooks-row .dsh-hooks-select { height: 32px; gap: 12px; background: var(--dsw-alias-bg-module-platform); }
  `,
})
